import { expect, test } from "vitest";
import { arrange, BOX, LABEL } from "./layout";

test("nothing overlaps in a map with parallel routes, cycles, loops and many parts", () => {
  const pairs = ["a b", "a b", "b a", "b c", "a c", "c c", "c c", "d d"].map((pair) => pair.split(" "));
  for (let index = 0; index < 92; index++) pairs.push([`client ${index}`, `server ${index % 40}`]);
  const links = pairs.map(([from = "", to = ""], index) => ({ id: String(index), from, to }));
  const { width, height, boxes, lines } = arrange(links, 1200);

  expect(lines).toHaveLength(100);
  expect(width).toBeLessThanOrEqual(1200);
  const areas = [...boxes.map((box) => ({ ...box, ...BOX })), ...lines.map(({ label }) => ({ ...label, ...LABEL }))];
  expect(areas.filter(({ x, y }) => !(x > 0 && x < width && y > 0 && y < height))).toEqual([]);
  const overlapping = areas.filter((a) =>
    areas.some(
      (b) =>
        a !== b && Math.abs(a.x - b.x) < (a.width + b.width) / 2 && Math.abs(a.y - b.y) < (a.height + b.height) / 2,
    ),
  );
  expect(overlapping).toEqual([]);
});
