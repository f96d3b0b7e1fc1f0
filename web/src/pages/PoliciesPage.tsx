import { usePolicies } from "../api/queries";
import { NamespacePicker, Search } from "../components/Filters";
import { Badge, Empty, PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { Paged, usePage } from "../components/Paged";
import { Table } from "../components/Table";
import { Name } from "../components/Traffic";
import { prose } from "../components/prose";
import { plural } from "../lib/format";
import { fullName } from "../lib/refs";
import { useFilter } from "../lib/view";

const NO_POLICIES = (
  <Empty icon="policy" title="No policies yet">
    Each workload gets one when it first uses memlane.
  </Empty>
);

export function PoliciesPage() {
  const page = usePage();
  const query = usePolicies({ ...useFilter(), ...page.range });
  return (
    <>
      <PageHeader title="Policies" below={query.data && plural(query.data.total, "policy", "policies")}>
        <Search label="Search policies" />
        <NamespacePicker />
      </PageHeader>
      <Loaded query={query} skeleton="table">
        {(list) => (
          <Paged page={page} list={list} empty={NO_POLICIES}>
            <div className="card">
              <Table
                label="Policies"
                rows={list.items}
                rowKey={fullName}
                columns={[
                  {
                    title: "Policy",
                    cell: (policy) => (
                      <>
                        <Name of={policy} kind="policy" />
                        {policy.problem && <p className="prose warn">{prose(policy.problem)}</p>}
                      </>
                    ),
                  },
                  {
                    title: "Settings",
                    cell: ({ settings }) =>
                      settings.length === 0 ? (
                        <span className="muted">All defaults</span>
                      ) : (
                        <ul className="chips">
                          {settings.map((setting) => (
                            <li key={setting} className="chip">
                              {setting}
                            </li>
                          ))}
                        </ul>
                      ),
                  },
                  {
                    title: "Tuner",
                    cell: ({ autotune }) => <Badge tone={autotune === "apply" ? "good" : "neutral"}>{autotune}</Badge>,
                  },
                  { title: "Workloads", numeric: true, cell: (policy) => policy.workloads },
                  { title: "Pods", numeric: true, cell: (policy) => policy.pods },
                ]}
              />
            </div>
          </Paged>
        )}
      </Loaded>
    </>
  );
}
