import { useState } from "react";
import type { BenchmarkCell, BenchmarkWorkload, Estimate } from "../api/types";
import { Badge, Card, type Tone } from "../components/Layout";
import { Segmented } from "../components/Segmented";
import { type Column, Table } from "../components/Table";
import { prose } from "../components/prose";
import { count, decimalBytes, type Format, rate, seconds } from "../lib/format";
import { absences, isMeasured, labelOf, spread, subscriptionsOf, transportTime } from "./cells";

const STATUSES: Partial<Record<string, [Tone, string]>> = {
  failed: ["bad", "Failed"],
  invalid: ["warn", "Invalid"],
  "not-run": ["neutral", "Not run"],
};

function kindOf({ setting }: BenchmarkCell) {
  if (setting.role.endsWith("-baseline") || setting.transport === "in-process") return "baseline";
  return setting.role === "default" || setting.role === "setting" ? setting.role : "peer";
}

/** A column of bars on one scale, each with its figure. */
function bars(
  title: string,
  cells: BenchmarkCell[],
  estimateOf: (cell: BenchmarkCell) => Estimate | undefined,
  format: Format,
): Column<BenchmarkCell> {
  const longest = Math.max(...cells.map((cell) => estimateOf(cell)?.value ?? 0)) || 1;
  return {
    title,
    cell: (cell) => {
      const estimate = estimateOf(cell);
      return (
        <span className="measure">
          <span>{format(estimate?.value)}</span>
          <span className="hint">{estimate && spread(estimate)}</span>
          {estimate && (
            <span className={`bar of-${kindOf(cell)}`} style={{ width: `${(100 * estimate.value) / longest}%` }} />
          )}
        </span>
      );
    },
  };
}

export function WorkloadCard({ workload }: { workload: BenchmarkWorkload }) {
  const subscriptions = subscriptionsOf(workload);
  const [subscription, setSubscription] = useState(subscriptions[0] ?? "");
  const cells = (workload.cells ?? []).filter((cell) => cell.setting.subscription === subscription);
  const measured = cells.filter(isMeasured);
  const sizes = `${decimalBytes(workload.request_bytes)} requests, ${decimalBytes(workload.reply_bytes)} replies`;
  return (
    <Card
      title={workload.name}
      hint={[workload.library, workload.request_bytes > 0 && sizes, workload.model].filter(Boolean).join("; ")}
      actions={
        subscriptions.length > 1 && (
          <Segmented label="Subscription" options={subscriptions} value={subscription} onChange={setSubscription} />
        )
      }
      flush
    >
      <Table
        label={`Figures of ${workload.name}`}
        rows={measured}
        rowKey={(cell) => cell.name}
        empty="No cell was measured."
        columns={[
          { title: "Cell", cell: (cell) => (kindOf(cell) === "default" ? <b>{labelOf(cell)}</b> : labelOf(cell)) },
          bars("Transport time", measured, transportTime, seconds),
          bars("Throughput", measured, (cell) => cell.summary?.throughput, rate),
          { title: "p50", numeric: true, cell: ({ summary }) => seconds(summary?.latency_p50_seconds) },
          { title: "p99", numeric: true, cell: ({ summary }) => seconds(summary?.latency_p99_seconds) },
          { title: "CPU s/GB", numeric: true, cell: ({ summary }) => count(summary?.cpu_seconds_per_gb) },
          { title: "Peak memory", numeric: true, cell: ({ summary }) => decimalBytes(summary?.peak_memory_bytes) },
        ]}
      />
      <ul className="absences">
        {absences(cells).map(({ status, reason, labels }) => {
          const [tone, word] = STATUSES[status] ?? ["neutral", status];
          return (
            <li key={`${status} ${reason}`}>
              <Badge tone={tone}>{word}</Badge> {labels.join(", ")}: <span className="hint">{prose(reason)}</span>
            </li>
          );
        })}
      </ul>
    </Card>
  );
}
