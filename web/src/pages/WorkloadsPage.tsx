import { useWorkloads } from "../api/queries";
import { NamespacePicker, Search } from "../components/Filters";
import { PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { NoTraffic } from "../components/NoTraffic";
import { Paged, usePage } from "../components/Paged";
import { type Sort, WorkloadTable } from "../components/Traffic";
import { plural } from "../lib/format";
import { useChoice, useFilter } from "../lib/view";

const SORTS = ["calls", "bytes", "errors", "latency", "cpu", "name"] as const satisfies Sort[];

export function WorkloadsPage() {
  const page = usePage();
  const [sort, setSort] = useChoice("sort", SORTS);
  const query = useWorkloads({ ...useFilter(), ...page.range, sort });
  return (
    <>
      <PageHeader title="Workloads" below={query.data && plural(query.data.total, "workload")}>
        <Search label="Search workloads" />
        <NamespacePicker />
      </PageHeader>
      <Loaded query={query} skeleton="table">
        {(list) => (
          <Paged page={page} list={list} empty={<NoTraffic />}>
            <div className="card">
              <WorkloadTable rows={list.items} sort={sort} onSort={setSort} />
            </div>
          </Paged>
        )}
      </Loaded>
    </>
  );
}
