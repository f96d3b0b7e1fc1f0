import { useRecommendations } from "../api/queries";
import { NamespacePicker, Search } from "../components/Filters";
import { Empty, PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { Paged, usePage } from "../components/Paged";
import { Name } from "../components/Traffic";
import { fullName } from "../lib/refs";
import { useFilter } from "../lib/view";
import { Advice } from "../tuning/Advice";

const NO_ADVICE = (
  <Empty icon="tuner" title="Nothing to recommend">
    The tuner advises a change when it has seen enough calls and expects a clear gain. A workload's page says where it
    stands.
  </Empty>
);

export function RecommendationsPage() {
  const page = usePage(20);
  const query = useRecommendations({ ...useFilter(), ...page.range });
  return (
    <>
      <PageHeader
        title="Recommendations"
        below="Largest gain first. A predicted gain comes from the calibration, and a measured one from live calls."
      >
        <Search label="Search workloads" />
        <NamespacePicker />
      </PageHeader>
      <Loaded query={query} skeleton="table">
        {(list) => (
          <Paged page={page} list={list} empty={NO_ADVICE}>
            {list.items.map((item) => (
              <Advice
                key={fullName(item.workload) + fullName(item.policy) + item.id}
                recommendation={item}
                heading={
                  <h2>
                    <Name of={item.workload} kind="workload" />
                  </h2>
                }
              />
            ))}
          </Paged>
        )}
      </Loaded>
    </>
  );
}
