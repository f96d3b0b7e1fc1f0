import { expect, test } from "vitest";
import { bytes, percent, rate, seconds, sentence } from "./format";

test("a figure moves to the next unit when it would round up to it", () => {
  expect([1023, 1023.7, 1536, 2 ** 40].map(bytes)).toEqual(["1023 B", "1 KiB", "1.5 KiB", "1 TiB"]);
  expect([4.2e-8, 0.0009996, 0.00125, 4000].map(seconds)).toEqual(["42 ns", "1 ms", "1.25 ms", "4000 s"]);
});

test("what is missing or tiny is not shown as zero", () => {
  expect([rate(undefined), seconds(null), percent(0 / 0), percent(1e-5)]).toEqual(["–", "–", "–", "<0.1%"]);
});

test("a message becomes a sentence without changing a name that starts it", () => {
  const messages = [
    "it failed; try again",
    "memlane does not answer",
    "copyThreads is set.",
    "vision/camera is gone",
    "",
  ];
  expect(messages.map(sentence)).toEqual([
    "It failed; try again.",
    "memlane does not answer.",
    "copyThreads is set.",
    "vision/camera is gone.",
    "",
  ]);
});
