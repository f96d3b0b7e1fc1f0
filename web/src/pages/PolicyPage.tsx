import { Link } from "react-router";
import { usePolicy } from "../api/queries";
import { Badge, PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { EVERY_NAMESPACE } from "../lib/refs";
import { useLinks, useRouteRef } from "../lib/view";
import { Editor } from "../policy/Editor";

export function PolicyPage() {
  const ref = useRouteRef();
  const query = usePolicy(ref);
  const { to } = useLinks();
  const managedBy = query.data?.managedBy;
  const everywhere = ref.namespace === EVERY_NAMESPACE;
  return (
    <>
      <PageHeader
        title={ref.name}
        above={
          <>
            <Link to={to("policies")}>Policies</Link>
            {!everywhere && ` / ${ref.namespace}`}
          </>
        }
        below={
          <>
            <span>
              {everywhere
                ? "The policy of each workload that has none of its own."
                : "A setting left at auto follows the tuner, or the node's calibration."}
            </span>
            {managedBy && <Badge tone="warn">Managed by {managedBy}</Badge>}
          </>
        }
      />
      <Loaded query={query} skeleton="table">
        {(policy) => <Editor policy={policy} />}
      </Loaded>
    </>
  );
}
