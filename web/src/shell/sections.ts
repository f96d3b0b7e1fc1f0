import { useSession } from "../api/queries";

const SECTIONS = [
  { path: "", label: "Overview", icon: "map", key: "o" },
  { path: "workloads", label: "Workloads", icon: "workload", key: "w" },
  { path: "nodes", label: "Nodes", icon: "node", key: "n" },
  { path: "policies", label: "Policies", icon: "policy", key: "p" },
  { path: "recommendations", label: "Recommendations", icon: "tuner", key: "r" },
  { path: "benchmarks", label: "Benchmarks", icon: "bars", key: "b" },
] as const;

/** The sections that the viewer may open. */
export function useSections() {
  const { canViewNodes, mode } = useSession();
  return SECTIONS.filter(
    ({ path }) => (path !== "nodes" || canViewNodes) && (path !== "benchmarks" || mode === "cluster"),
  );
}
