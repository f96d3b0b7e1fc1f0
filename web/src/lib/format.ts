export type Format = (value: number | null | undefined) => string;

const MISSING = "–";

/** Three significant digits, or all of a larger whole number. */
function digits(value: number): string {
  return String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

function scaled(step: number, units: string[], factor = 1): Format {
  return (value) => {
    if (value == null || !Number.isFinite(value)) return MISSING;
    let rest = value * factor;
    let unit = 0;
    while (Math.round(Math.abs(rest)) >= step && unit < units.length - 1) {
      rest /= step;
      unit++;
    }
    return digits(rest) + units[unit];
  };
}

export const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
/** In the units of the benchmarks' own reports. */
export const decimalBytes = scaled(1000, [" B", " KB", " MB", " GB", " TB"]);
export const byteRate = scaled(1024, [" B/s", " KiB/s", " MiB/s", " GiB/s", " TiB/s", " PiB/s"]);
export const count = scaled(1000, ["", "k", "M", "G"]);
export const rate = scaled(1000, ["/s", "k/s", "M/s", "G/s"]);
const nanoseconds = scaled(1000, [" ns", " µs", " ms", " s"]);
export const seconds: Format = (value) => (value === 0 ? "0" : nanoseconds(value == null ? value : value * 1e9));
export const cores: Format = (value) =>
  value == null ? MISSING : String(Number(value.toFixed(value < 0.01 ? 4 : value < 0.1 ? 3 : 2)));

export const percent: Format = (share) => {
  if (share == null || !Number.isFinite(share)) return MISSING;
  return share > 0 && share < 0.001 ? "<0.1%" : `${Number((share * 100).toFixed(1))}%`;
};

export function plural(amount: number, one: string, many = `${one}s`): string {
  return `${amount.toLocaleString("en")} ${amount === 1 ? one : many}`;
}

export function ago(milliseconds: number): string {
  const s = Math.max(0, Math.round(milliseconds / 1000));
  if (s < 2) return "just now";
  if (s < 90) return `${s} s ago`;
  if (s < 90 * 60) return `${Math.round(s / 60)} min ago`;
  return s < 36 * 3600 ? `${Math.round(s / 3600)} h ago` : `${Math.round(s / 86400)} days ago`;
}

export function clock(unixSeconds: number, withSeconds = true): string {
  return new Date(unixSeconds * 1000).toLocaleTimeString("en-GB", { timeStyle: withSeconds ? "medium" : "short" });
}

/** Turns the API's messages, which are worded to follow a colon, into sentences. */
export function sentence(text: string): string {
  return text
    .replace(/^(?!memlane)[a-z]+\b(?![-./=])/, (word) => word.charAt(0).toUpperCase() + word.slice(1))
    .replace(/[^.!?]$/, "$&.");
}

/** A time of day, with the date unless that is today. */
export function moment(time: string): string {
  const date = new Date(time);
  const day =
    date.toDateString() === new Date().toDateString()
      ? ""
      : `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short" })}, `;
  return day + clock(date.getTime() / 1000);
}
