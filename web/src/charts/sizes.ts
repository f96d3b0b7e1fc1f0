import type { SizeClass } from "../api/types";
import { bytes } from "../lib/format";

export type Side = "below" | "both" | "above";

/** A copy of exactly the threshold is offloaded. */
export function sideOf({ aboveBytes, upToBytes = Infinity }: SizeClass, threshold: number): Side {
  if (upToBytes < threshold) return "below";
  return aboveBytes + 1 >= threshold ? "above" : "both";
}

/** Where a size lies on an axis on which class i runs from i to i + 1, logarithmically. */
export function positionOf(size: number, classes: SizeClass[]): number {
  const index = classes.findIndex(({ upToBytes = Infinity }) => size <= upToBytes);
  const found = classes[index];
  if (!found) return classes.length;
  // The open-ended classes are drawn as wide as the others, a factor of four.
  const high = found.upToBytes ?? found.aboveBytes * 4;
  const low = found.aboveBytes || high / 4;
  return index + Math.min(1, Math.max(0, Math.log(size / low) / Math.log(high / low) || 0));
}

export function describeClass({ aboveBytes, upToBytes }: SizeClass): string {
  if (upToBytes === undefined) return `Over ${bytes(aboveBytes)}`;
  return aboveBytes === 0 ? `Up to ${bytes(upToBytes)}` : `Over ${bytes(aboveBytes)}, up to ${bytes(upToBytes)}`;
}
