import { existsSync, readdirSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { type Browser, chromium } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");

/** Where `make browser` unpacks Debian's Chromium, if the machine has none. */
const UNPACKED = join(ROOT, ".tools/chromium/usr/lib");

export function launchChromium(): Promise<Browser> {
  const onPath = (process.env.PATH ?? "")
    .split(delimiter)
    .map((directory) => join(directory, "chromium"))
    .find(existsSync);
  const installed = process.env.CHROMIUM || onPath;
  const args = ["--disable-gpu", "--disable-quic"];
  if (installed) return chromium.launch({ executablePath: installed, args });
  if (!existsSync(UNPACKED))
    throw new Error("Chromium is not on PATH; run `make browser`, or set CHROMIUM to its path");
  const libraries = readdirSync(UNPACKED).flatMap((name) => [join(UNPACKED, name), join(UNPACKED, name, "pulseaudio")]);
  return chromium.launch({
    executablePath: join(UNPACKED, "chromium/chromium-headless-shell"),
    args,
    env: { ...process.env, LD_LIBRARY_PATH: libraries.join(delimiter) },
  });
}
