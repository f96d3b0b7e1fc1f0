import { Link } from "react-router";
import { useNodes } from "../api/queries";
import { Search } from "../components/Filters";
import { Empty, PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { NodeHealth, PoolMeter } from "../components/NodeHealth";
import { Paged, usePage } from "../components/Paged";
import { Table } from "../components/Table";
import { byteRate, bytes, plural, rate } from "../lib/format";
import { useFilter, useLinks } from "../lib/view";

const NO_NODES = (
  <Empty icon="node" title="No node has reported">
    <code>memlane check</code> says why.
  </Empty>
);

export function NodesPage() {
  const page = usePage();
  const query = useNodes({ q: useFilter().q, ...page.range });
  const { to } = useLinks();
  return (
    <>
      <PageHeader title="Nodes" below={query.data && `${plural(query.data.total, "node")}, those with a problem first`}>
        <Search label="Search nodes" />
      </PageHeader>
      <Loaded query={query} skeleton="table">
        {(list) => (
          <Paged page={page} list={list} empty={NO_NODES}>
            <div className="card">
              <Table
                label="Nodes"
                rows={list.items}
                rowKey={(node) => node.name}
                columns={[
                  {
                    title: "Node",
                    cell: ({ name }) => (
                      <Link className="name" to={to("nodes", name)} title={name}>
                        {name}
                      </Link>
                    ),
                  },
                  { title: "State", cell: (node) => <NodeHealth node={node} /> },
                  { title: "Engine", cell: (node) => node.engine },
                  { title: "Hugepages", cell: (node) => node.hugepages },
                  {
                    title: "Pool",
                    cell: (node) => (
                      <span className="legend-item">
                        <PoolMeter node={node} />
                        {bytes(node.poolUsedBytes)} <span className="muted">of {bytes(node.poolLimitBytes)}</span>
                      </span>
                    ),
                  },
                  { title: "Pods", numeric: true, cell: (node) => node.pods },
                  { title: "Calls", numeric: true, cell: (node) => rate(node.callsPerSecond) },
                  { title: "Throughput", numeric: true, cell: (node) => byteRate(node.bytesPerSecond) },
                ]}
              />
            </div>
          </Paged>
        )}
      </Loaded>
    </>
  );
}
