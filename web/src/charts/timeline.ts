import type { Change, Freshness } from "../api/types";

const SHORTEST_SPAN_SECONDS = 60;

const unix = (time: string) => Date.parse(time) / 1000;

/** Points on a time axis that ends at the server's now. An undefined point is a gap in the reports. */
export interface Timeline<P> {
  times: number[];
  points: (P | undefined)[];
  span: [number, number];
  changes: (Change & { at: number; index: number })[];
}

interface History<P> {
  series: P[];
  stepSeconds: number;
  freshness: Freshness;
  changes?: Change[];
}

export function timeline<P extends { time: string }>(history: History<P>, windowSeconds: number): Timeline<P> {
  const times: number[] = [];
  const points: (P | undefined)[] = [];
  for (const point of history.series) {
    const previous = times.at(-1);
    if (previous !== undefined && unix(point.time) - previous > 1.5 * history.stepSeconds) {
      times.push(previous + history.stepSeconds);
      points.push(undefined);
    }
    times.push(unix(point.time));
    points.push(point);
  }
  const now = Math.max(unix(history.freshness.now), times.at(-1) ?? 0);
  // A young history fills the chart, and does not huddle at its right edge.
  const start = Math.max(now - windowSeconds, Math.min(times[0] ?? now, now - SHORTEST_SPAN_SECONDS));
  const changes = (history.changes ?? [])
    .map((change) => {
      const at = unix(change.time);
      const distances = times.map((time) => Math.abs(time - at));
      return { ...change, at, index: distances.indexOf(Math.min(...distances)) };
    })
    .filter(({ at }) => at >= start);
  return { times, points, span: [start, now], changes };
}
