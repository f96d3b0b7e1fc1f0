import type { Evidence } from "../api/types";
import { count } from "../lib/format";

const signed = (gain: number) =>
  `${gain < 0 ? "−" : "+"}${Math.abs(gain * 100).toFixed(Math.abs(gain) < 0.1 ? 1 : 0)}%`;

export function EvidenceFacts({ evidence }: { evidence: Evidence }) {
  const { gainLow, gainHigh, calls, facts } = evidence;
  const all = [
    ...facts,
    ...(gainLow !== undefined && gainHigh !== undefined
      ? [{ label: "Confidence interval of the gain", value: `${signed(gainLow)} to ${signed(gainHigh)}` }]
      : []),
    ...(calls > 0 ? [{ label: "Calls observed", value: count(calls) }] : []),
  ];
  return (
    <dl className="facts">
      {all.map(({ label, value }) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
