import { useMemo } from "react";
import { Link } from "react-router";
import { useNode } from "../api/queries";
import type { Node } from "../api/types";
import { CalibrationChart, fitName, fitToken } from "../charts/CalibrationChart";
import { ChartCard } from "../charts/ChartCard";
import { NoData } from "../charts/Plot";
import { Sparkline } from "../charts/Sparkline";
import type { ChartSpec } from "../charts/TimeChart";
import { timeline } from "../charts/timeline";
import { WindowPicker } from "../components/Filters";
import { Badge, Card, Notice, PageHeader, Stat, Swatch } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { NodeHealth, PoolMeter } from "../components/NodeHealth";
import { Table } from "../components/Table";
import { WorkloadTable } from "../components/Traffic";
import { prose } from "../components/prose";
import { byteRate, bytes, count, plural, rate, seconds } from "../lib/format";
import { useLinks, useRouteRef, useWindow, WINDOW_SECONDS } from "../lib/view";

const CHARTS: ChartSpec<Node["series"][number]>[] = [
  {
    title: "Pool",
    hint: "Shared memory in use, and the largest segment that could be made",
    format: bytes,
    lines: [
      { label: "Used", token: "series-1", value: (point) => point.poolUsedBytes },
      { label: "Largest free block", token: "series-2", value: (point) => point.largestFreeBlockBytes },
    ],
  },
  {
    title: "Call queues",
    hint: "Calls sent and not yet answered",
    format: count,
    lines: [{ label: "Calls", token: "series-3", value: (point) => point.queuedCalls }],
  },
];

export function NodePage() {
  const { name } = useRouteRef();
  const [window] = useWindow();
  const query = useNode(name, { window });
  const { to } = useLinks();
  const node = query.data;
  return (
    <>
      <PageHeader
        title={name}
        above={<Link to={to("nodes")}>Nodes</Link>}
        below={
          node && (
            <>
              <NodeHealth node={node} />
              <span>{plural(node.pods, "pod")}</span>
              {node.version && <span>Version {node.version}</span>}
            </>
          )
        }
      >
        <WindowPicker />
      </PageHeader>
      <Loaded query={query} skeleton="charts">
        {(node) => <Details node={node} windowSeconds={WINDOW_SECONDS[window]} />}
      </Loaded>
    </>
  );
}

function Details({ node, windowSeconds }: { node: Node; windowSeconds: number }) {
  const history = useMemo(() => timeline(node, windowSeconds), [node, windowSeconds]);
  const { paths: fits, source } = node.calibration;
  const model = fits.find(({ engine }) => engine.endsWith("-model"));
  const dsa = node.conditions.find(({ type }) => type === "DSA");
  return (
    <>
      {node.conditions
        // Most nodes have no DSA, and the card of queues says so.
        .filter((condition) => condition.status !== "True" && condition !== dsa)
        .map(({ type, message }) => (
          <Notice key={type} tone={type === "Ready" ? "bad" : "warn"}>
            <strong>{type}.</strong> {prose(message)}
          </Notice>
        ))}
      <div className="stats">
        <Stat label="Calls" value={rate(node.callsPerSecond)} note="Made on this node">
          <Sparkline values={node.series.map((point) => point.callsPerSecond)} />
        </Stat>
        <Stat label="Throughput" value={byteRate(node.bytesPerSecond)} note="Requests and replies">
          <Sparkline values={node.series.map((point) => point.bytesPerSecond)} />
        </Stat>
        <Stat label="Pool in use" value={bytes(node.poolUsedBytes)} note={`of ${bytes(node.poolLimitBytes)}`}>
          <PoolMeter node={node} />
        </Stat>
        <Stat
          label="Engine for large copies"
          value={node.engine || "–"}
          note={`Hugepages: ${node.hugepages || "unknown"}`}
        />
      </div>
      <div className="pair">
        {CHARTS.map((chart) => (
          <ChartCard key={chart.title} chart={chart} timeline={history} />
        ))}
        <Card title="Calibration curve" hint="The speed that each way of copying is predicted to reach">
          {fits.length > 0 ? <CalibrationChart fits={fits} /> : <NoData />}
        </Card>
        <Card
          title="Calibrated costs"
          hint={
            model
              ? `A ${model.engine} fit says nothing about hardware`
              : "A copy takes the fixed cost, plus its size over the speed"
          }
          actions={source && <Badge tone={source === "built-in" ? "warn" : "neutral"}>{source}</Badge>}
          flush
        >
          <Table
            label="Calibrated costs"
            rows={fits}
            rowKey={fitName}
            empty="The node has not reported its calibration."
            columns={[
              {
                title: "Path",
                cell: (fit) => (
                  <span className="legend-item">
                    <Swatch token={fitToken(fits.indexOf(fit))} />
                    {fitName(fit)}
                  </span>
                ),
              },
              { title: "Fixed cost", numeric: true, cell: (fit) => seconds(fit.fixedSeconds) },
              { title: "Speed", numeric: true, cell: (fit) => byteRate(fit.bytesPerSecond) },
              { title: "Threshold", numeric: true, cell: (fit) => bytes(fit.thresholdBytes || null) },
            ]}
          />
        </Card>
      </div>
      <Card title="DSA work queues" flush>
        <Table
          label="DSA work queues"
          rows={node.queues}
          rowKey={(queue) => queue.name}
          empty={prose(dsa?.message || "this node has none, so the CPU copies")}
          columns={[
            { title: "Queue", cell: (queue) => <b>{queue.name}</b> },
            { title: "Mode", cell: (queue) => queue.mode },
            {
              title: "State",
              cell: ({ state }) => (
                <Badge tone={state === "healthy" ? "good" : state === "skipped" ? "neutral" : "bad"}>{state}</Badge>
              ),
            },
            { title: "Descriptors queued", numeric: true, cell: (queue) => count(queue.occupancy) },
            {
              title: "Problem",
              cell: ({ problem, remedy }) => (
                <span className="prose">
                  {problem ? (
                    <>
                      {prose(problem)} {prose(remedy ?? "")}
                    </>
                  ) : (
                    "–"
                  )}
                </span>
              ),
            },
          ]}
        />
      </Card>
      {node.workloads.length > 0 && (
        <Card title="Busiest workloads" hint="With their rates over all nodes" flush>
          <WorkloadTable rows={node.workloads} />
        </Card>
      )}
    </>
  );
}
