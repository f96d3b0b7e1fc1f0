import { Link } from "react-router";
import type { Edge, Point, Rates, Ref, WorkloadSummary } from "../api/types";
import type { Query } from "../api/queries";
import { Sparkline } from "../charts/Sparkline";
import { byteRate, cores, percent, rate, seconds } from "../lib/format";
import { edgeKey, fullName, unnamedCaller } from "../lib/refs";
import { useLinks } from "../lib/view";
import { TunerState } from "../tuning/TunerState";
import { Badge, Stat, Swatch } from "./Layout";
import { type Column, Table } from "./Table";

export type Sort = NonNullable<Query<"listWorkloads">["sort"]>;

type Counter = (rates: Rates) => number;

export const callsMade: Counter = (rates) => rates.callsPerSecond;
export const callsMadeAndServed: Counter = (rates) => rates.callsPerSecond + rates.servedPerSecond;

export function Name({ of, kind }: { of: Ref; kind?: "workload" | "policy" | "benchmark" }) {
  const links = useLinks();
  const text = (
    <>
      <span className="muted">{of.namespace}/</span>
      {of.name}
    </>
  );
  return kind ? (
    <Link className="name" to={links[kind](of)} title={fullName(of)}>
      {text}
    </Link>
  ) : (
    <span className="name" title={fullName(of)}>
      {text}
    </span>
  );
}

export function TrafficStats({ rates, series, calls }: { rates: Rates; series: Point[]; calls: Counter }) {
  const failing = rates.errorsPerSecond > 0;
  return (
    <div className="stats">
      <Stat
        label="Calls"
        value={rate(calls(rates))}
        note={failing ? <span className="bad">{percent(rates.errorsPerSecond / calls(rates))} fail</span> : "No errors"}
      >
        <Sparkline values={series.map(calls)} />
      </Stat>
      <Stat label="Throughput" value={byteRate(rates.bytesPerSecond)} note="Requests and replies">
        <Sparkline values={series.map((point) => point.bytesPerSecond)} />
      </Stat>
      <Stat label="Median latency" value={seconds(rates.p50Seconds)} note={`p99 ${seconds(rates.p99Seconds)}`}>
        <Sparkline values={series.map((point) => point.p50Seconds ?? null)} />
      </Stat>
      <Stat label="CPU" value={`${cores(rates.cpuCores)} cores`} note="Connected processes">
        <Sparkline values={series.map((point) => point.cpuCores)} />
      </Stat>
    </div>
  );
}

export const RATE_COLUMNS: Column<Rates, Sort>[] = [
  { title: "Calls", numeric: true, sort: "calls", cell: (row) => rate(callsMadeAndServed(row)) },
  {
    title: "Errors",
    numeric: true,
    sort: "errors",
    cell: (row) => <span className={row.errorsPerSecond > 0 ? "bad" : "muted"}>{rate(row.errorsPerSecond)}</span>,
  },
  { title: "Throughput", numeric: true, sort: "bytes", cell: (row) => byteRate(row.bytesPerSecond) },
  { title: "p50", numeric: true, cell: (row) => seconds(row.p50Seconds) },
  { title: "p99", numeric: true, sort: "latency", cell: (row) => seconds(row.p99Seconds) },
];

export function EdgeTable({ edges }: { edges: Edge[] }) {
  const columns: Column<Edge>[] = [
    {
      title: "Caller",
      cell: (edge) => (edge.from.name ? <Name of={edge.from} kind="workload" /> : unnamedCaller(edge)),
    },
    { title: "Service", cell: (edge) => <Name of={edge.service} /> },
    {
      title: "Path",
      cell: (edge) => (
        <span className="legend-item">
          <Swatch token={`path-${edge.path}`} />
          {edge.path}
        </span>
      ),
    },
    { title: "Engine", cell: (edge) => edge.engine || "–" },
    ...RATE_COLUMNS,
  ];
  return <Table label="Routes" columns={columns} rows={edges} rowKey={edgeKey} />;
}

const WORKLOAD_COLUMNS: Column<WorkloadSummary, Sort>[] = [
  {
    title: "Workload",
    sort: "name",
    cell: (row) => (
      <span className="legend-item">
        <Name of={row} kind="workload" />
        {row.stale && <Badge tone="warn">Stale</Badge>}
      </span>
    ),
  },
  ...RATE_COLUMNS,
  { title: "CPU cores", numeric: true, sort: "cpu", cell: (row) => cores(row.cpuCores) },
  { title: "Nodes", numeric: true, cell: (row) => row.nodes },
  {
    title: "Tuner",
    cell: (row) =>
      row.hasRecommendation ? <Badge tone="accent">Recommendation</Badge> : <TunerState state={row.tuning} />,
  },
];

export function WorkloadTable(props: { rows: WorkloadSummary[]; sort?: Sort; onSort?: (sort: Sort) => void }) {
  return <Table label="Workloads" columns={WORKLOAD_COLUMNS} rowKey={fullName} {...props} />;
}
