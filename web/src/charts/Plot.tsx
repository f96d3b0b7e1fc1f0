import { type KeyboardEvent, type ReactNode, useEffect, useRef, useState } from "react";
import uPlot from "uplot";
import { Swatch } from "../components/Layout";
import type { Format } from "../lib/format";
import { color, useTheme } from "../lib/theme";

const HEIGHT = 200;
const FONT = "Inter, system-ui, sans-serif";

/** A vertical line at `x`. */
export interface Rule {
  x: number;
  token: string;
  label?: string;
}

/** What the tooltip says of one position. */
export interface Reading {
  title: string;
  rows: { label: string; token: string; value: string }[];
  notes?: string[];
}

interface Props {
  label: string;
  data: uPlot.AlignedData;
  /** Called when the plot is made: at first, and after `shape` or the theme has changed. */
  options: () => Pick<uPlot.Options, "series" | "axes" | "scales" | "bands">;
  shape: string;
  rules: Rule[];
  read: (index: number) => Reading;
  legend: ReactNode;
}

/** Draws with uPlot. The legend and the tooltip are React's, so that names in them stay text. */
export function Plot({ label, data, options, shape, rules, read, legend }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const latest = useRef({ data, options, rules });
  const [cursor, setCursor] = useState<{ index: number; left: number; flipped: boolean }>();
  const [spoken, setSpoken] = useState("");
  const theme = useTheme();

  useEffect(() => {
    latest.current = { data, options, rules };
  });

  useEffect(() => {
    const element = host.current;
    if (!element) return;
    const made = new uPlot(
      {
        ...latest.current.options(),
        width: element.clientWidth,
        height: HEIGHT,
        padding: [16, 26, 0, 0],
        legend: { show: false },
        cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
        hooks: {
          draw: [(u) => drawRules(u, latest.current.rules)],
          setCursor: [
            (u) => {
              const { idx, left = -1 } = u.cursor;
              const x = left + u.over.offsetLeft;
              setCursor(idx == null || left < 0 ? undefined : { index: idx, left: x, flipped: x > u.width / 2 });
            },
          ],
        },
      },
      latest.current.data,
      element,
    );
    const resizing = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    plot.current = made;
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, [shape, theme]);

  useEffect(() => plot.current?.setData(data), [data, rules]);

  const last = data[0].length - 1;
  const hide = () => plot.current?.setCursor({ left: -10, top: -10 });

  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Escape") hide();
    const from = cursor?.index ?? last + 1;
    const to = {
      ArrowLeft: from - 1,
      ArrowRight: from + 1,
      PageUp: from - 10,
      PageDown: from + 10,
      Home: 0,
      End: last,
    }[event.key];
    if (to === undefined || last < 0 || event.altKey || !plot.current) return;
    event.preventDefault();
    const index = Math.min(last, Math.max(0, to));
    plot.current.setCursor({ left: Math.max(0, plot.current.valToPos(data[0][index] ?? 0, "x")), top: 0 });
    const { title, rows, notes = [] } = read(index);
    setSpoken([title, ...rows.map((row) => `${row.label} ${row.value}`), ...notes].join(", "));
  }

  const reading = cursor && cursor.index <= last && read(cursor.index);
  return (
    <div className="chart">
      <div
        ref={host}
        className="plot"
        tabIndex={0}
        role="application"
        aria-roledescription="chart"
        aria-label={`${label}. The arrow keys read its values.`}
        onKeyDown={onKeyDown}
        onBlur={hide}
      />
      {reading && (
        <div
          className={cursor.flipped ? "tooltip flipped" : "tooltip"}
          style={{ left: cursor.left }}
          aria-hidden="true"
        >
          <strong>{reading.title}</strong>
          {reading.rows.map((row) => (
            <div key={row.label} className="tooltip-row">
              <Swatch token={row.token} />
              <span>{row.label}</span>
              <b>{row.value}</b>
            </div>
          ))}
          {reading.notes?.map((note, index) => (
            <p key={index}>{note}</p>
          ))}
        </div>
      )}
      <div className="visually-hidden" aria-live="polite">
        {spoken}
      </div>
      <div className="legend">{legend}</div>
    </div>
  );
}

export function LegendItem({ token, dashed, children }: { token: string; dashed?: boolean; children: ReactNode }) {
  return (
    <span className="legend-item">
      {dashed ? <span className="dashes" style={{ color: `var(--${token})` }} /> : <Swatch token={token} />}
      {children}
    </span>
  );
}

function drawRules(u: uPlot, rules: Rule[]) {
  const { ctx, bbox } = u;
  const pixel = devicePixelRatio;
  ctx.save();
  ctx.lineWidth = pixel;
  ctx.setLineDash([4 * pixel, 3 * pixel]);
  ctx.font = `600 ${11 * pixel}px ${FONT}`;
  ctx.textBaseline = "middle";
  for (const rule of rules) {
    const x = Math.round(u.valToPos(rule.x, "x", true)) + 0.5;
    if (x < bbox.left || x > bbox.left + bbox.width + 1) continue;
    const top = bbox.top - 8 * pixel;
    ctx.strokeStyle = ctx.fillStyle = color(rule.token);
    ctx.beginPath();
    ctx.moveTo(x, top);
    ctx.lineTo(x, bbox.top + bbox.height);
    ctx.stroke();
    ctx.beginPath();
    ctx.arc(x, top, 3 * pixel, 0, 2 * Math.PI);
    ctx.fill();
    if (rule.label) {
      const onTheLeft = x > bbox.left + bbox.width / 2;
      ctx.textAlign = onTheLeft ? "right" : "left";
      ctx.fillText(rule.label, x + (onTheLeft ? -8 : 8) * pixel, top);
    }
  }
  ctx.restore();
}

export function axis(more: uPlot.Axis): uPlot.Axis {
  return {
    stroke: color("text-muted"),
    font: `11px ${FONT}`,
    ticks: { show: false },
    grid: { show: false },
    size: 28,
    gap: 8,
    ...more,
  };
}

const POWERS_OF_TWO = Array.from({ length: 60 }, (_, exponent) => 2 ** exponent);

/** With `binary`, ticks fall on round numbers of KiB, MiB and GiB. */
export function valueAxis(format: Format, binary = false): uPlot.Axis {
  return axis({
    size: 76,
    space: 34,
    grid: { stroke: color("grid"), width: 1 },
    values: (_, ticks) => ticks.map((tick) => (tick == null ? "" : format(tick))),
    ...(binary && { incrs: POWERS_OF_TWO }),
  });
}

export const fromZero: uPlot.Scale = { range: (_, _min, max) => [0, max > 0 ? max * 1.1 : 1] };

export function NoData() {
  return <p className="no-data">Nothing was measured in this window.</p>;
}
