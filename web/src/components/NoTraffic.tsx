import { useSession } from "../api/queries";
import { Empty } from "./Layout";

export function NoTraffic() {
  const { mode, namespaces, allNamespaces } = useSession();
  if (!allNamespaces && namespaces.length === 0) {
    return (
      <Empty icon="lock" title="Nothing that you may see">
        Ask for the role <code>memlane-viewer</code> in a namespace that uses memlane.
      </Empty>
    );
  }
  return (
    <Empty icon="map" title="No calls yet">
      {mode === "local" ? (
        <>
          Start a program that uses this sidecar, or run <code>memlane up --demo</code> for sample traffic.
        </>
      ) : (
        <>
          Annotate a server's pods with <code>memlane.io/serve</code> and its clients' with{" "}
          <code>memlane.io/inject</code>.
        </>
      )}{" "}
      Calls appear within seconds.
    </Empty>
  );
}
