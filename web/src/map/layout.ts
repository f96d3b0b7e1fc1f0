import { Graph, layout } from "@dagrejs/dagre";

export const BOX = { width: 160, height: 52 };
export const LABEL = { width: 116, height: 40 };
const ARROWHEAD = 12;
const GAP = { x: 48, y: 28 };

export interface Link {
  id: string;
  from: string;
  to: string;
}

export interface Position {
  x: number;
  y: number;
}

/** Boxes and labels are given by their centres. */
export interface Drawing {
  width: number;
  height: number;
  boxes: (Position & { id: string })[];
  lines: { id: string; label: Position; points: Position[] }[];
}

function connectedParts(links: Link[]): Link[][] {
  let parts: Link[][] = [];
  for (const link of links) {
    const touches = (part: Link[]) =>
      part.some((other) => [other.from, other.to].some((id) => id === link.from || id === link.to));
    parts = [...parts.filter((part) => !touches(part)), [...parts.filter(touches).flat(), link]];
  }
  return parts.sort((a, b) => b.length - a.length);
}

function draw(links: Link[]): Drawing {
  const graph = new Graph({ multigraph: true });
  graph.setGraph({ rankdir: "LR", nodesep: 20, edgesep: 12, ranksep: 84 });
  for (const { id, from, to } of links) {
    graph.setNode(from, { ...BOX }).setNode(to, { ...BOX });
    // dagre's own loops are unreliable, so a workload that calls itself gets room above its box.
    if (from !== to) graph.setEdge(from, to, { ...LABEL, labelpos: "c" }, id);
  }
  const loopsOf = (id: string) => links.filter(({ from, to }) => from === id && to === id);
  const loopRoom = LABEL.height + 12;
  for (const id of graph.nodes()) graph.setNode(id, { ...BOX, height: BOX.height + 2 * loopRoom * loopsOf(id).length });
  layout(graph);

  const centre = (id: string) => graph.node(id) as Position;
  const lines = links.map((link) => {
    const [from, to] = [centre(link.from), centre(link.to)];
    if (link.from === link.to) {
      const top = from.y - BOX.height / 2;
      const label = { x: from.x, y: top - loopRoom * (loopsOf(link.from).indexOf(link) + 1) + LABEL.height / 2 };
      const [left, right] = [from.x - BOX.width / 2 + 12, from.x + BOX.width / 2 - 12];
      return {
        id: link.id,
        label,
        points: [
          { x: right, y: top },
          { x: right, y: label.y },
          { x: left, y: label.y },
          { x: left, y: top },
        ],
      };
    }
    const { x, y, points } = graph.edge(link.from, link.to, link.id) as Position & { points: Position[] };
    const way = Math.sign(to.x - from.x);
    // A line runs level through its label and past the boxes of the ranks that it skips.
    const level = points.slice(1, -1).flatMap((point, index) => {
      const reach = (way * (point.x === x ? LABEL.width : index % 2 ? BOX.width : 0)) / 2;
      return [
        { x: point.x - reach, y: point.y },
        { x: point.x + reach, y: point.y },
      ];
    });
    // Lines back to an earlier rank keep clear of those that go forward.
    const shift = way < 0 ? (Math.sign(y - to.y) * BOX.height) / 3 : 0;
    const end = to.x - (way * BOX.width) / 2;
    return {
      id: link.id,
      label: { x, y },
      points: [
        { x: from.x + (way * BOX.width) / 2, y: from.y + shift },
        ...level,
        { x: end - way * ARROWHEAD, y: to.y + shift },
        { x: end, y: to.y + shift },
      ],
    };
  });
  const { width, height } = graph.graph() as { width: number; height: number };
  return { width, height, lines, boxes: graph.nodes().map((id) => ({ id, x: centre(id).x, y: centre(id).y })) };
}

/** Draws each connected part from left to right, and sets the parts in rows that fit `width` if they can. */
export function arrange(links: Link[], width: number): Drawing {
  const whole: Drawing = { width: 0, height: 0, boxes: [], lines: [] };
  const corner = { x: 0, y: 0 };
  for (const part of connectedParts(links).map(draw)) {
    if (corner.x > 0 && corner.x + part.width > width) Object.assign(corner, { x: 0, y: whole.height + GAP.y });
    const move = <P extends Position>(point: P): P => ({ ...point, x: point.x + corner.x, y: point.y + corner.y });
    whole.boxes.push(...part.boxes.map(move));
    whole.lines.push(
      ...part.lines.map(({ id, label, points }) => ({ id, label: move(label), points: points.map(move) })),
    );
    whole.width = Math.max(whole.width, corner.x + part.width);
    whole.height = Math.max(whole.height, corner.y + part.height);
    corner.x += part.width + GAP.x;
  }
  return whole;
}

/** An SVG path that leaves and meets each point level. */
export function curve(points: Position[]): string {
  return points
    .map(({ x, y }, index) => {
      const previous = points[index - 1];
      if (!previous) return `M${x} ${y}`;
      const middle = (previous.x + x) / 2;
      return previous.x === x ? `V${y}` : `C${middle} ${previous.y} ${middle} ${y} ${x} ${y}`;
    })
    .join("");
}
