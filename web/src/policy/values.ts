/** Reads values as people write them into the one spelling that the API server takes. */

export class InvalidValue extends Error {}

function refuse(message: string): never {
  throw new InvalidValue(message);
}

const BINARY_UNITS = ["Ki", "Mi", "Gi", "Ti"];

/** The shortest quantity that is exactly this many bytes. */
export function quantity(size: number): string {
  const power = [4, 3, 2, 1].find((power) => size > 0 && size % 1024 ** power === 0);
  return power ? `${size / 1024 ** power}${BINARY_UNITS[power - 1]}` : String(size);
}

export function parseSize(text: string): number {
  const [, number, scale = "", binary, suffix] =
    /^(\d+(?:\.\d+)?) *(?:([kmgt])(i)?)?(b)?$/i.exec(text) ?? refuse("Write a size, such as 256Ki or 2Mi.");
  if (/[mgt]/.test(scale) && !binary && !suffix)
    refuse(`${text} is ambiguous. Write ${number}${scale.toUpperCase()}i or ${number}${scale.toUpperCase()}.`);
  if (!scale && !Number.isInteger(Number(number))) refuse("A size in bytes is a whole number.");
  return Math.ceil(Number(number) * (binary ? 1024 : 1000) ** (scale ? "kmgt".indexOf(scale.toLowerCase()) + 1 : 0));
}

export const readSize = (least: string, most: string) => (text: string) => {
  const size = parseSize(text);
  if (size < parseSize(least) || size > parseSize(most)) refuse(`The size must be from ${least} to ${most}.`);
  const shortest = quantity(size);
  return shortest.endsWith("i") ? shortest : size;
};

const NANOSECONDS = { s: 1e9, ms: 1e6, us: 1e3, ns: 1 };

export function parseDuration(text: string): number {
  const [, number, unit] =
    /^(\d+(?:\.\d+)?) *(ns|us|ms|s)$/.exec(text.toLowerCase().replace(/[µμ]/, "u")) ??
    refuse("Write a duration with a unit, such as 50us or 2ms.");
  return Math.round(Number(number) * NANOSECONDS[unit as keyof typeof NANOSECONDS]);
}

export function readSpinBudget(text: string): string {
  const time = parseDuration(text);
  if (time > NANOSECONDS.s) refuse("The longest budget is 1s. To spin for ever, choose the strategy spin.");
  const [unit, length] = Object.entries(NANOSECONDS).find(([, length]) => time % length === 0) ?? ["ns", 1];
  return `${time / length}${unit}`;
}

export function parseFraction(text: string): number {
  const [, number, percent] =
    /^(\d*\.?\d+) *(%)?$/.exec(text) ?? refuse("Write a percentage, such as 90%, or a number from 0 to 1.");
  const fraction = Number(number) / (percent ? 100 : 1);
  return fraction > 1 ? refuse("The share is at most 100%, or 1.") : fraction;
}

export const readFraction = (text: string) => `${Number((parseFraction(text) * 100).toFixed(4))}%`;

export const readCount = (most: number) => (text: string) =>
  /^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= most
    ? Number(text)
    : refuse(`Write a whole number from 1 to ${most}.`);
