import { existsSync, readdirSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { type Browser, chromium } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");

/** Where `make browser` unpacks Debian's Chromium, if the machine has none. */
const UNPACKED = join(ROOT, ".tools/chromium");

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
  // A machine without a desktop also lacks libraries that Debian keeps outside /usr.
  const libraries = ["usr/lib", "lib"]
    .map((name) => join(UNPACKED, name))
    .filter(existsSync)
    .flatMap((parent) => readdirSync(parent).map((name) => join(parent, name)))
    .flatMap((directory) => [directory, join(directory, "pulseaudio")]);
  return chromium.launch({
    executablePath: join(UNPACKED, "usr/lib/chromium/chromium-headless-shell"),
    args,
    env: { ...process.env, LD_LIBRARY_PATH: libraries.join(delimiter) },
  });
}
