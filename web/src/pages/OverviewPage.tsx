import { use } from "react";
import { Link } from "react-router";
import { PausedContext, useOverview } from "../api/queries";
import type { Overview } from "../api/types";
import { NamespacePicker, Search, WindowPicker } from "../components/Filters";
import { Card, Notice, PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { NoTraffic } from "../components/NoTraffic";
import { NoMatch } from "../components/Paged";
import { Segmented } from "../components/Segmented";
import { callsMade, EdgeTable, TrafficStats } from "../components/Traffic";
import { prose } from "../components/prose";
import { plural } from "../lib/format";
import { useChoice, useFilter, useLinks, useWindow } from "../lib/view";
import { TrafficMap } from "../map/TrafficMap";

/** How many routes the map may draw. More than this cannot be read. */
const CAPS = ["20", "50", "100"] as const;

export function OverviewPage() {
  const filter = useFilter();
  const [window] = useWindow();
  const [cap] = useChoice("routes", CAPS);
  const query = useOverview({ ...filter, window, limit: Number(cap) });
  const paused = use(PausedContext);
  return (
    <>
      <PageHeader title="Overview" below={query.data && <Census overview={query.data} />}>
        <Search label="Search the map" />
        <NamespacePicker />
        <WindowPicker />
      </PageHeader>
      <Loaded query={query} skeleton="charts">
        {(overview) => (
          <>
            {overview.warnings.map((warning) => (
              <Notice key={warning} tone="warn">
                {prose(warning)}
              </Notice>
            ))}
            {overview.workloads > 0 && (
              <TrafficStats rates={overview.totals} series={overview.series} calls={callsMade} />
            )}
            {overview.edges.length === 0 ? (
              <div className="card">{filter.q ? <NoMatch /> : <NoTraffic />}</div>
            ) : (
              <Routes overview={overview} flowing={!paused && !query.isError && !overview.freshness.stale} />
            )}
          </>
        )}
      </Loaded>
    </>
  );
}

function Census({ overview }: { overview: Overview }) {
  const { to } = useLinks();
  return (
    <>
      <Link to={to("workloads")}>{plural(overview.workloads, "workload")}</Link>
      {overview.nodes && (
        <Link to={to("nodes")}>
          {overview.nodes.reporting.toLocaleString("en")} of {plural(overview.nodes.total, "node")} reporting
        </Link>
      )}
      {overview.recommendations > 0 && (
        <Link to={to("recommendations")}>{plural(overview.recommendations, "recommendation")}</Link>
      )}
    </>
  );
}

function Routes({ overview: { edges, totalEdges }, flowing }: { overview: Overview; flowing: boolean }) {
  const [cap, setCap] = useChoice("routes", CAPS);
  return (
    <>
      <Card
        title="Who calls whom"
        hint={
          edges.length < totalEdges
            ? `The busiest ${edges.length} of ${plural(totalEdges, "route")}. Search, or choose a namespace, to see others.`
            : "Thicker lines carry more bytes"
        }
        actions={
          totalEdges > Number(CAPS[0]) && (
            <Segmented label="Routes to draw" options={CAPS} value={cap} onChange={setCap} />
          )
        }
        flush
      >
        <TrafficMap edges={edges} flowing={flowing} />
      </Card>
      <Card title="Routes" hint="Busiest first" flush>
        <EdgeTable edges={edges} />
      </Card>
    </>
  );
}
