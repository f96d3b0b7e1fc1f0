import { expect, test } from "vitest";
import { positionOf, sideOf } from "./sizes";
import { timeline } from "./timeline";

const at = (seconds: number) => new Date(seconds * 1000).toISOString();

test("missing reports leave a gap, and a change is read at the nearest point", () => {
  const { times, points, span, changes } = timeline(
    {
      series: [900, 905, 930, 935].map((seconds) => ({ time: at(seconds) })),
      stepSeconds: 5,
      freshness: { now: at(1000), historySince: at(0), stale: true },
      changes: [100, 929].map((seconds) => ({ time: at(seconds), by: "person", summary: "" })),
    },
    300,
  );
  expect(times).toEqual([900, 905, 910, 930, 935]);
  expect(points.map(Boolean)).toEqual([true, true, false, true, true]);
  expect(span).toEqual([900, 1000]);
  expect(changes).toMatchObject([{ at: 929, index: 3 }]);
});

test("the threshold falls among the size classes", () => {
  const classes = [
    { aboveBytes: 0, upToBytes: 1024, count: 1 },
    { aboveBytes: 1024, upToBytes: 4096, count: 1 },
    { aboveBytes: 4096, count: 1 },
  ];
  expect([0, 1024, 2048, 4096, 2 ** 40].map((size) => positionOf(size, classes))).toEqual([0, 1, 1.5, 2, 3]);
  const sides = (threshold: number) => classes.map((size) => sideOf(size, threshold));
  expect(sides(0)).toEqual(["above", "above", "above"]);
  expect(sides(4096)).toEqual(["below", "both", "above"]);
  expect(sides(4097)).toEqual(["below", "below", "above"]);
});
