import type { BenchmarkCell, BenchmarkWorkload, Estimate } from "../api/types";

export const labelOf = ({ name, setting }: BenchmarkCell) =>
  name.startsWith(`${setting.subscription}/`) ? name.slice(setting.subscription.length + 1) : name;

/** In the other modes, a call's time includes its wait behind earlier ones. */
export const transportTime = ({ setting, summary }: BenchmarkCell) =>
  setting.mode === "sync" && setting.transport !== "in-process" ? summary?.transport_seconds : undefined;

export const isMeasured = (cell: BenchmarkCell) => cell.status === "ok" && cell.summary !== undefined;

export const subscriptionsOf = ({ cells = [] }: BenchmarkWorkload) => [
  ...new Set(cells.map((cell) => cell.setting.subscription)),
];

/** The cells without figures, gathered by their reason. */
export function absences(cells: BenchmarkCell[]) {
  const found = new Map<string, { status: string; reason: string; labels: string[] }>();
  for (const cell of cells.filter((cell) => !isMeasured(cell))) {
    const key = `${cell.status} ${cell.reason}`;
    const labels = [...(found.get(key)?.labels ?? []), labelOf(cell)];
    found.set(key, { status: cell.status, reason: cell.reason, labels });
  }
  return [...found.values()];
}

/** The confidence interval's longer side, as a share of the figure. */
export function spread({ value, low, high }: Estimate): string {
  if (low === undefined || high === undefined || value <= 0) return "";
  const percent = Math.round((100 * Math.max(high - value, value - low)) / value);
  return percent < 100 ? `±${percent}%` : "±>100%";
}
