import { useMemo } from "react";
import uPlot from "uplot";
import type { SizeClass } from "../api/types";
import { bytes, count, percent } from "../lib/format";
import { color } from "../lib/theme";
import { axis, fromZero, LegendItem, NoData, Plot, valueAxis } from "./Plot";
import { describeClass, positionOf, type Side, sideOf } from "./sizes";

const SIDES: Record<Side, { label: string; token: string }> = {
  below: { label: "Below", token: "series-2" },
  both: { label: "Either side", token: "series-0" },
  above: { label: "Above", token: "series-1" },
};
const ORDER = ["below", "both", "above"] as const;

export function SizeChart({ sizes, threshold }: { sizes: SizeClass[]; threshold: number | undefined }) {
  const total = sizes.reduce((sum, size) => sum + size.count, 0);
  const { sides, shares, data, rules } = useMemo(() => {
    const sides = sizes.map((size): Side => (threshold === undefined ? "both" : sideOf(size, threshold)));
    const shares = ORDER.map((side) =>
      sizes.map((size, index) => (sides[index] === side && size.count > 0 ? size.count / total : null)),
    );
    const data: uPlot.AlignedData = [sizes.map((_, index) => index + 0.5), ...shares];
    const rules =
      threshold === undefined
        ? []
        : [{ x: positionOf(threshold, sizes), token: "text", label: `Threshold ${bytes(threshold)}` }];
    return { sides, shares, data, rules };
  }, [sizes, threshold, total]);

  if (total === 0) return <NoData />;
  const bounds = sizes.map((size) => size.aboveBytes);
  return (
    <Plot
      label="Payload sizes"
      data={data}
      rules={rules}
      shape={bounds.join()}
      options={() => ({
        scales: { x: { time: false, range: [0, sizes.length] }, y: fromZero },
        axes: [
          axis({
            space: 52,
            incrs: [1, 2, 3, 4, 6],
            values: (_, ticks) => ticks.map((tick) => (bounds[tick] ? bytes(bounds[tick]) : "")),
          }),
          { ...valueAxis(percent), size: 52 },
        ],
        series: [
          {},
          ...ORDER.map((side) => ({
            width: 0,
            fill: color(SIDES[side].token),
            paths: uPlot.paths.bars?.({ disp: bars }),
            points: { show: false },
          })),
        ],
      })}
      read={(index) => {
        const size = sizes[index] ?? { aboveBytes: 0, count: 0 };
        const { token } = SIDES[sides[index] ?? "both"];
        return {
          title: describeClass(size),
          rows: [{ label: `${count(size.count)} payloads`, token, value: percent(size.count / total) }],
        };
      }}
      legend={
        threshold === undefined
          ? "No pod has reported its threshold yet."
          : ORDER.map((side, index) => {
              const share = shares[index]?.reduce((sum: number, part) => sum + (part ?? 0), 0);
              return (
                (side !== "both" || share !== 0) && (
                  <LegendItem key={side} token={SIDES[side].token}>
                    {SIDES[side].label} <b>{percent(share)}</b>
                  </LegendItem>
                )
              );
            })
      }
    />
  );
}

// Left alone, uPlot would widen a bar over the empty classes beside it.
const bars: uPlot.Series.BarsPathBuilderDisplay = {
  x0: { unit: 1, values: (u) => [...u.data[0]].map((middle) => middle - 0.42) },
  size: { unit: 1, values: () => [0.84] },
};
