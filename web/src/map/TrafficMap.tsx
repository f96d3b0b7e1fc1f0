import { useLayoutEffect, useMemo, useRef, useState } from "react";
import { Link } from "react-router";
import type { Edge } from "../api/types";
import { Icon } from "../components/Icon";
import { Swatch } from "../components/Layout";
import { callsMadeAndServed } from "../components/Traffic";
import { byteRate, rate } from "../lib/format";
import { useLinks } from "../lib/view";
import { type Arrow, graphOf } from "./graph";
import { arrange, BOX, curve, LABEL, type Link as MapLink, type Position } from "./layout";

const PATHS: Record<Edge["path"], string> = {
  shared: "The receiver maps the sender's memory",
  isolated: "The receiver gets a snapshot",
  remote: "To another node",
  gateway: "From HTTP or gRPC",
};
const PADDING = 28;
/** Unconnected parts stand side by side if that needs no more shrinking than this. */
const PACKED_SCALE = 0.85;
/** A map that would need more shrinking than this scrolls. */
const SMALLEST_SCALE = 0.72;

const centred = ({ x, y }: Position, size: typeof BOX) => ({
  ...size,
  left: x - size.width / 2,
  top: y - size.height / 2,
});

/** From 1.5 px at 100 kB/s to 6.5 px at 10 GB/s. */
const thickness = (edge: Edge) => Math.min(6.5, Math.max(1.5, Math.log10(edge.bytesPerSecond + 1) - 3.5));

export function TrafficMap({ edges, flowing }: { edges: Edge[]; flowing: boolean }) {
  const links = useLinks();
  const frame = useRef<HTMLDivElement>(null);
  const [room, setRoom] = useState(0);
  const [focus, setFocus] = useState<string>();
  useLayoutEffect(() => {
    const element = frame.current;
    if (!element) return;
    const measure = () => setRoom(element.offsetWidth - 2 * PADDING);
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);

  const { vertices, arrows } = graphOf(edges);
  // Rates change with every refresh, and the layout only with the shape.
  const shape = JSON.stringify(arrows.map(({ id, from, to }) => ({ id, from, to })));
  const drawing = useMemo(() => arrange(JSON.parse(shape) as MapLink[], room / PACKED_SCALE), [shape, room]);
  const scale = Math.min(1, Math.max(SMALLEST_SCALE, room / drawing.width));
  const lines = drawing.lines.flatMap((line) =>
    arrows.filter(({ id }) => id === line.id).map((arrow) => ({ ...line, ...arrow })),
  );
  const dimmed = ({ from, to }: Arrow) =>
    focus && vertices.has(focus) && from !== focus && to !== focus ? "dimmed" : "";

  return (
    <>
      <div
        ref={frame}
        className="map"
        style={{ padding: PADDING }}
        tabIndex={0}
        role="group"
        aria-label="Map. The table of routes has the same facts."
      >
        <div className="map-canvas" style={{ width: drawing.width, height: drawing.height, zoom: scale }}>
          <svg width={drawing.width} height={drawing.height} aria-hidden="true">
            {Object.keys(PATHS).map((path) => (
              <marker
                key={path}
                id={`arrow-${path}`}
                viewBox="0 0 10 10"
                refX="8"
                refY="5"
                markerWidth="13"
                markerHeight="13"
                markerUnits="userSpaceOnUse"
                orient="auto"
              >
                <path d="M0 0L10 5L0 10z" style={{ fill: `var(--path-${path})` }} />
              </marker>
            ))}
            {lines.map((line) => (
              <g
                key={line.id}
                className={dimmed(line)}
                style={{ stroke: `var(--path-${line.edge.path})` }}
                strokeWidth={thickness(line.edge)}
              >
                <path className="lane" d={curve(line.points)} markerEnd={`url(#arrow-${line.edge.path})`} />
                {callsMadeAndServed(line.edge) > 0 && (
                  <path className={flowing ? "flow moving" : "flow"} d={curve(line.points)} />
                )}
              </g>
            ))}
          </svg>
          {lines.map(({ edge, ...line }) => (
            <div
              key={line.id}
              className={`map-label ${dimmed({ edge, ...line })}`}
              style={{ ...centred(line.label, LABEL), borderColor: `var(--path-${edge.path})` }}
              title={`${edge.service.name}, by ${edge.engine || edge.path}`}
            >
              <b>{byteRate(edge.bytesPerSecond)}</b>
              {edge.errorsPerSecond > 0 ? (
                <span className="bad">
                  {edge.path} · {rate(edge.errorsPerSecond)} fail
                </span>
              ) : (
                <span>
                  {edge.path} · {rate(callsMadeAndServed(edge))}
                </span>
              )}
            </div>
          ))}
          {drawing.boxes.map((box) => {
            const vertex = vertices.get(box.id);
            if (!vertex) return null;
            const [enter, leave] = [() => setFocus(box.id), () => setFocus(undefined)];
            const shared = {
              style: centred(box, BOX),
              title: `${vertex.subtitle}/${vertex.title}`,
              onMouseEnter: enter,
              onMouseLeave: leave,
              onFocus: enter,
              onBlur: leave,
            };
            const content = (
              <>
                <Icon name={vertex.workload ? "workload" : "map"} />
                <span>
                  <b>{vertex.title}</b> <small>{vertex.subtitle}</small>
                </span>
              </>
            );
            return vertex.workload ? (
              <Link key={box.id} className="map-box" to={links.workload(vertex.workload)} {...shared}>
                {content}
              </Link>
            ) : (
              <div key={box.id} className="map-box outside" {...shared}>
                {content}
              </div>
            );
          })}
        </div>
      </div>
      <div className="legend map-legend">
        {Object.entries(PATHS).map(([path, meaning]) => (
          <span key={path} className="legend-item">
            <Swatch token={`path-${path}`} />
            <b>{path}</b> {meaning}
          </span>
        ))}
      </div>
    </>
  );
}
