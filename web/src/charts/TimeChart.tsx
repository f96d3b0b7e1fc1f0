import { useLayoutEffect, useMemo, useRef } from "react";
import type uPlot from "uplot";
import { byteRate, bytes, clock, type Format } from "../lib/format";
import { color } from "../lib/theme";
import { axis, fromZero, LegendItem, NoData, Plot, valueAxis } from "./Plot";
import type { Timeline } from "./timeline";

export interface Line<P> {
  label: string;
  token: string;
  value: (point: P) => number | undefined;
}

export interface ChartSpec<P> {
  title: string;
  hint: string;
  format: Format;
  lines: Line<P>[];
  stacked?: boolean;
}

export const CHANGED_BY = { person: "Policy change", tuner: "Tuner's change" };

type Values = (number | null)[];

function stack(columns: Values[]): Values[] {
  let below: Values = [];
  return columns.map(
    (column) => (below = column.map((value, index) => (value === null ? null : value + (below[index] ?? 0)))),
  );
}

/** A value between two gaps has no line, so it needs a dot. */
function lonelyPoints(u: uPlot, series: number): number[] {
  const values = [...(u.data[series] ?? [])];
  return values.flatMap((value, index) =>
    value != null && values[index - 1] == null && values[index + 1] == null ? [index] : [],
  );
}

export function TimeChart<P>({ chart, timeline }: { chart: ChartSpec<P>; timeline: Timeline<P> }) {
  const { title, format, lines, stacked } = chart;
  const { times, points, changes } = timeline;
  const span = useRef(timeline.span);
  useLayoutEffect(() => {
    span.current = timeline.span;
  });
  const { columns, data, rules } = useMemo(() => {
    const columns = lines.map((line) => points.map((point) => (point && line.value(point)) ?? null));
    const data: uPlot.AlignedData = [times, ...(stacked ? stack(columns) : columns)];
    return { columns, data, rules: changes.map(({ at, by }) => ({ x: at, token: `by-${by}` })) };
  }, [lines, stacked, times, points, changes]);

  if (columns.flat().every((value) => value === null)) return <NoData />;
  return (
    <Plot
      label={title}
      data={data}
      rules={rules}
      shape={title}
      options={() => ({
        scales: { x: { time: false, range: () => span.current }, y: fromZero },
        axes: [
          axis({
            space: 72,
            incrs: [10, 15, 30, 60, 120, 300, 600, 900, 1800],
            values: (_u, ticks, _axis, _space, step) => ticks.map((tick) => clock(tick, step < 60)),
          }),
          valueAxis(format, format === bytes || format === byteRate),
        ],
        series: [
          {},
          ...lines.map(({ token }, index): uPlot.Series => ({
            stroke: color(token),
            width: stacked ? 0 : 1.75,
            fill: stacked ? `${color(token)}c0` : index === 0 ? `${color(token)}1c` : undefined,
            points: { show: false, filter: lonelyPoints, size: 5, fill: color(token) },
          })),
        ],
        bands: stacked ? lines.slice(1).map((_, index) => ({ series: [index + 2, index + 1] })) : [],
      })}
      read={(index) => ({
        title: clock(times[index] ?? 0),
        rows: lines.map(({ label, token }, line) => ({ label, token, value: format(columns[line]?.[index]) })),
        notes: changes
          .filter((change) => change.index === index)
          .map(({ by, summary }) => `${CHANGED_BY[by]}: ${summary}`),
      })}
      legend={
        <>
          {lines.map(({ label, token }, line) => (
            <LegendItem key={label} token={token}>
              {label} <b>{format(columns[line]?.at(-1))}</b>
            </LegendItem>
          ))}
          {[...new Set(changes.map(({ by }) => by))].map((by) => (
            <LegendItem key={by} token={`by-${by}`} dashed>
              {CHANGED_BY[by]}
            </LegendItem>
          ))}
        </>
      }
    />
  );
}
