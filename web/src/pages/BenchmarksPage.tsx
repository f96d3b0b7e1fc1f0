import { useBenchmarks, useSession } from "../api/queries";
import { Outcome } from "../benchmarks/Outcome";
import { NamespacePicker, Search } from "../components/Filters";
import { Empty, PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { Paged, usePage } from "../components/Paged";
import { Table } from "../components/Table";
import { Name } from "../components/Traffic";
import { moment, plural } from "../lib/format";
import { fullName } from "../lib/refs";
import { useFilter } from "../lib/view";

function NoRuns() {
  const { mode, allNamespaces } = useSession();
  if (mode === "local") {
    return (
      <Empty icon="bars" title="Runs are stored only in a cluster">
        On this machine, <code>memlane bench run all</code> writes a report of its own.
      </Empty>
    );
  }
  return (
    <Empty icon="bars" title={allNamespaces ? "No runs yet" : "No runs that you may see"}>
      <code>memlane bench run all --cluster</code> measures five applications over memlane and over gRPC, on one of your
      nodes. The run appears here when it ends.
    </Empty>
  );
}

export function BenchmarksPage() {
  const page = usePage();
  const query = useBenchmarks({ ...useFilter(), ...page.range });
  return (
    <>
      <PageHeader title="Benchmarks" below={query.data && plural(query.data.total, "run")}>
        <Search label="Search runs" />
        <NamespacePicker also={query.data?.items.map((run) => run.namespace)} />
      </PageHeader>
      <Loaded query={query} skeleton="table">
        {(list) => (
          <Paged page={page} list={list} empty={<NoRuns />}>
            <div className="card">
              <Table
                label="Benchmark runs"
                rows={list.items}
                rowKey={fullName}
                columns={[
                  { title: "Run", cell: (run) => <Name of={run} kind="benchmark" /> },
                  { title: "Ended", cell: (run) => moment(run.ended) },
                  { title: "Node", cell: (run) => <span className="name">{run.node}</span> },
                  {
                    title: "Workloads",
                    cell: ({ workloads }) => (
                      <ul className="chips">
                        {workloads.map((workload, index) => (
                          <li key={index} className="chip">
                            {workload}
                          </li>
                        ))}
                      </ul>
                    ),
                  },
                  { title: "Scale", numeric: true, cell: (run) => run.scale },
                  { title: "Outcome", cell: (run) => <Outcome run={run} /> },
                ]}
              />
            </div>
          </Paged>
        )}
      </Loaded>
    </>
  );
}
