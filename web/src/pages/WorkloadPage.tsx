import { useMemo } from "react";
import { Link } from "react-router";
import { useSession, useWorkload } from "../api/queries";
import type { Point, Share, Workload } from "../api/types";
import { ChartCard } from "../charts/ChartCard";
import { SizeChart } from "../charts/SizeChart";
import { CHANGED_BY, type ChartSpec } from "../charts/TimeChart";
import { timeline } from "../charts/timeline";
import { WindowPicker } from "../components/Filters";
import { Icon } from "../components/Icon";
import { Badge, Card, Meter, PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { Table } from "../components/Table";
import { callsMadeAndServed, EdgeTable, Name, RATE_COLUMNS, TrafficStats } from "../components/Traffic";
import { byteRate, cores, moment, percent, rate, seconds } from "../lib/format";
import { edgeKey, fullName } from "../lib/refs";
import { useLinks, useRouteRef, useWindow, WINDOW_SECONDS } from "../lib/view";
import { labelOf, placeOf } from "../policy/fields";
import { Advice } from "../tuning/Advice";
import { SOURCES } from "../tuning/settings";
import { TunerCard } from "../tuning/TunerCard";

const PHASES: ChartSpec<Point> = {
  title: "Latency by phase",
  hint: "The mean time of a call",
  format: seconds,
  stacked: true,
  lines: [
    { label: "Queued", token: "series-3", value: (point) => point.phases?.queuedSeconds },
    { label: "Copying", token: "series-2", value: (point) => point.phases?.copyingSeconds },
    { label: "Waiting", token: "series-1", value: (point) => point.phases?.waitingSeconds },
    { label: "Handler", token: "series-4", value: (point) => point.phases?.handlerSeconds },
  ],
};

const CHARTS: ChartSpec<Point>[] = [
  {
    title: "Throughput",
    hint: "Payloads of requests and replies",
    format: byteRate,
    lines: [{ label: "Bytes", token: "series-1", value: (point) => point.bytesPerSecond }],
  },
  {
    title: "CPU",
    hint: "Cores that its processes use, spinning included",
    format: cores,
    lines: [{ label: "Cores", token: "series-1", value: (point) => point.cpuCores }],
  },
  {
    title: "Calls",
    hint: "Made, answered and failed",
    format: rate,
    lines: [
      { label: "Made", token: "series-1", value: (point) => point.callsPerSecond },
      { label: "Answered", token: "series-2", value: (point) => point.servedPerSecond },
      { label: "Failed", token: "bad", value: (point) => point.errorsPerSecond },
    ],
  },
  {
    title: "Latency percentiles",
    hint: "From a call's start to its answer",
    format: seconds,
    lines: [
      { label: "p50", token: "series-1", value: (point) => point.p50Seconds },
      { label: "p99", token: "series-4", value: (point) => point.p99Seconds },
    ],
  },
];

const NODES_SHOWN = 4;

export function WorkloadPage() {
  const ref = useRouteRef();
  const [window] = useWindow();
  const query = useWorkload(ref, { window });
  const links = useLinks();
  const { canViewNodes } = useSession();
  const { nodes = [], policy } = query.data ?? {};
  return (
    <>
      <PageHeader
        title={ref.name}
        above={
          <>
            <Link to={links.to("workloads")}>Workloads</Link> / {ref.namespace}
          </>
        }
        below={
          <>
            {nodes.slice(0, NODES_SHOWN).map((node) => (
              <span key={node} className="legend-item">
                <Icon name="node" />
                {canViewNodes ? <Link to={links.to("nodes", node)}>{node}</Link> : node}
              </span>
            ))}
            {nodes.length > NODES_SHOWN && <span>and {nodes.length - NODES_SHOWN} more</span>}
          </>
        }
      >
        <WindowPicker />
        {policy && (
          <Link className="button" to={links.policy(policy)}>
            <Icon name="policy" />
            Open policy
          </Link>
        )}
      </PageHeader>
      <Loaded query={query} skeleton="charts">
        {(workload) => <Details workload={workload} windowSeconds={WINDOW_SECONDS[window]} />}
      </Loaded>
    </>
  );
}

function Details({ workload, windowSeconds }: { workload: Workload; windowSeconds: number }) {
  const history = useMemo(() => timeline(workload, windowSeconds), [workload, windowSeconds]);
  const recommendation = workload.tuning?.recommendation;
  // A workload that calls itself has that route in both lists.
  const edges = [...new Map([...workload.calls, ...workload.callers].map((edge) => [edgeKey(edge), edge])).values()];
  return (
    <>
      <TrafficStats rates={workload.rates} series={workload.series} calls={callsMadeAndServed} />
      {recommendation && (
        <Advice key={recommendation.id} recommendation={recommendation} heading={<h2>The tuner recommends</h2>} />
      )}
      <div className="pair">
        <ChartCard chart={PHASES} timeline={history} />
        <Card title="Payload sizes" hint="What it sent, against the offload threshold">
          <SizeChart sizes={workload.sizes} threshold={workload.thresholdBytes} />
        </Card>
        {CHARTS.map((chart) => (
          <ChartCard key={chart.title} chart={chart} timeline={history} />
        ))}
        <div className="stack">
          <Card title="Settings in force" hint="As its processes report them" flush>
            <Table
              label="Settings in force"
              rows={workload.settings.toSorted((a, b) => placeOf(a.key) - placeOf(b.key))}
              rowKey={({ key, value, source }) => `${key} ${value} ${source}`}
              empty="No process has reported its settings."
              columns={[
                { title: "Setting", cell: ({ key }) => labelOf(key) },
                { title: "Value", cell: (setting) => <b>{setting.value}</b> },
                {
                  title: "Set by",
                  cell: ({ source }) => <Badge tone={SOURCES[source].tone}>{SOURCES[source].label}</Badge>,
                },
              ]}
            />
          </Card>
          {workload.changes.length > 0 && (
            <Card title="Changes" hint="Marked on the charts">
              <ol className="events scrolling" tabIndex={0} aria-label="Changes">
                {workload.changes.toReversed().map(({ time, by, summary }, index) => (
                  <li key={index}>
                    <span className="hint">
                      {moment(time)} · {CHANGED_BY[by]}
                    </span>{" "}
                    <span>{summary}</span>
                  </li>
                ))}
              </ol>
            </Card>
          )}
        </div>
        <div className="stack">
          <TunerCard tuning={workload.tuning} />
          <Card title="Engines" hint="How its payloads got into shared memory">
            <Shares shares={workload.engines} />
            {workload.fallbacks.length > 0 ? (
              <>
                <h3 className="warn">Copies that missed their engine</h3>
                <Shares shares={workload.fallbacks} />
              </>
            ) : (
              <p className="hint">No copy missed its engine.</p>
            )}
          </Card>
        </div>
      </div>
      <Card title="Operations" flush>
        <Table
          label="Operations"
          rows={workload.operations}
          rowKey={({ service, name, role }) => JSON.stringify([fullName(service), name, role])}
          empty="It has made and answered no call lately."
          columns={[
            {
              title: "Operation",
              cell: ({ name }) => (
                <span className="name" title={name}>
                  {name}
                </span>
              ),
            },
            { title: "Service", cell: ({ service }) => <Name of={service} /> },
            { title: "Role", cell: ({ role }) => role },
            ...RATE_COLUMNS,
          ]}
        />
      </Card>
      {edges.length > 0 && (
        <Card title="Routes" hint="The calls that it makes, then those that it answers" flush>
          <EdgeTable edges={edges} />
        </Card>
      )}
    </>
  );
}

function Shares({ shares }: { shares: Share[] }) {
  const total = shares.reduce((sum, share) => sum + share.perSecond, 0);
  return (
    <ul className="shares">
      {shares.map(({ name, perSecond }) => (
        <li key={name}>
          <span className="name">{name}</span>
          <Meter share={perSecond / total} />
          <b>{percent(perSecond / total)}</b>
          <span className="muted">{rate(perSecond)}</span>
        </li>
      ))}
    </ul>
  );
}
