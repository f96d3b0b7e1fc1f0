import { useMemo } from "react";
import type uPlot from "uplot";
import type { Fit } from "../api/types";
import { byteRate, bytes, seconds } from "../lib/format";
import { color } from "../lib/theme";
import { axis, fromZero, LegendItem, Plot, valueAxis } from "./Plot";

/** 1 KiB to 256 MiB, as powers of two. */
const EXPONENTS = Array.from({ length: 37 }, (_, step) => 10 + step / 2);

const timeOf = (fit: Fit, size: number) => fit.fixedSeconds + size / fit.bytesPerSecond;

export const fitName = (fit: Fit) => `${fit.engine} ${fit.path}`;
export const fitToken = (index: number) => `series-${(index % 6) + 1}`;

/** The speed that each fit predicts for a copy of each size. */
export function CalibrationChart({ fits }: { fits: Fit[] }) {
  const { data, rules } = useMemo(() => {
    const data: uPlot.AlignedData = [
      EXPONENTS,
      ...fits.map((fit) => EXPONENTS.map((exponent) => 2 ** exponent / timeOf(fit, 2 ** exponent))),
    ];
    const rules = fits.flatMap((fit, index) =>
      fit.thresholdBytes > 0 ? [{ x: Math.log2(fit.thresholdBytes), token: fitToken(index) }] : [],
    );
    return { data, rules };
  }, [fits]);
  return (
    <Plot
      label="Copy speed by size"
      data={data}
      rules={rules}
      shape={fits.map(fitName).join()}
      options={() => ({
        scales: { x: { time: false }, y: fromZero },
        axes: [
          axis({ space: 60, incrs: [1, 2, 4, 6], values: (_, ticks) => ticks.map((tick) => bytes(2 ** tick)) }),
          valueAxis(byteRate, true),
        ],
        series: [
          {},
          ...fits.map((_, index) => ({
            stroke: color(fitToken(index)),
            width: 2,
            dash: index < 6 ? [] : [6, 4],
            points: { show: false },
          })),
        ],
      })}
      read={(index) => {
        const size = 2 ** (EXPONENTS[index] ?? 0);
        return {
          title: `A copy of ${bytes(size)}`,
          rows: fits.map((fit, line) => ({
            label: fitName(fit),
            token: fitToken(line),
            value: seconds(timeOf(fit, size)),
          })),
        };
      }}
      legend={
        <>
          {fits.map((fit, index) => (
            <LegendItem key={index} token={fitToken(index)}>
              {fitName(fit)}
            </LegendItem>
          ))}
          {rules.length > 0 && (
            <LegendItem token="text-muted" dashed>
              Threshold
            </LegendItem>
          )}
        </>
      }
    />
  );
}
