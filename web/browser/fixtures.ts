import axe from "axe-core";
import type { Browser, Locator, Page } from "playwright-core";
import { test as base, expect } from "vitest";
import { launchChromium } from "./chromium";

/** The operation that e2e/programs/observed.py calls. */
export const MARKUP = "<img src=x onerror=alert(1)>";

const PATIENCE_MS = 120_000;

interface Fixtures {
  browser: Browser;
  /** Opens an address in a browser profile of its own, and then goes to a view. */
  open: (address: string, view?: string) => Promise<Page>;
}

/** Each test also fails on an exception, a breach of the security policy, or a request to another origin. */
export const test = base.extend<Fixtures>({
  browser: [
    // eslint-disable-next-line no-empty-pattern -- Vitest reads a fixture's needs from this pattern.
    async ({}, provide) => {
      const browser = await launchChromium();
      await provide(browser);
      await browser.close();
    },
    { scope: "file" },
  ],
  open: async ({ browser }, provide) => {
    const faults: string[] = [];
    const pages: Page[] = [];
    await provide(async (address, view) => {
      const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, reducedMotion: "reduce" });
      pages.push(page);
      page.setDefaultTimeout(PATIENCE_MS);
      page.on("pageerror", (error) => faults.push(String(error)));
      page.on("console", (message) => {
        if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
          faults.push(message.text());
      });
      page.on("request", (request) => {
        if (!request.url().startsWith(new URL(".", address).href)) faults.push(`a request for ${request.url()}`);
      });
      await page.goto(address);
      if (view) await go(page, view);
      return page;
    });
    for (const page of pages) {
      if ((await page.locator("main img[src=x]").count()) > 0) faults.push("a name became markup");
      await page.context().close();
    }
    expect(faults).toEqual([]);
  },
});

/** What the Go test that runs a file has set for it. */
export function setting(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set; run these tests with \`e2e/run\``);
  return value;
}

export const go = (page: Page, view: string) => page.evaluate((view) => void (location.hash = view), view);

export const button = (within: Page | Locator, name: string) => within.getByRole("button", { name, exact: true });
export const region = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
export const box = (page: Page, name: string) => page.getByRole("textbox", { name, exact: true });
export const option = (page: Page, group: string, name: string) =>
  page.getByRole("radiogroup", { name: group, exact: true }).getByRole("radio", { name });

/** The lines of the diffs in a part of the page, as `key from to new`. */
export async function diffIn(part: Locator): Promise<string[]> {
  return (await part.locator(".diff li").allTextContents()).map((line) => line.replace(/\s+/g, " ").trim());
}

/** Reviews the editor's changes and saves them. It returns the diff that was shown. */
export async function save(page: Page): Promise<string[]> {
  if (!(await page.getByRole("dialog").isVisible())) await button(page, "Review and save").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByText("The server accepts this policy.").waitFor();
  const diff = await diffIn(dialog);
  await button(dialog, "Save").click();
  await dialog.waitFor({ state: "detached" });
  return diff;
}

/** Sends a request as the page's viewer, past whatever the page disables. */
export async function ask<T>(address: string, method: string, route: string, body?: unknown) {
  const response = await fetch(new URL(`api/v1/${route}`, address), {
    method,
    headers: { Authorization: `Bearer ${address.split("#token=")[1] ?? ""}`, "Content-Type": "application/json" },
    body: body === undefined ? undefined : JSON.stringify(body),
  });
  return { status: response.status, body: (await response.json()) as T };
}

/** What axe-core objects to, and whether the page is wider than its window. */
export async function accessibilityFaults(page: Page): Promise<string[]> {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  return page.evaluate(async () => {
    const { violations } = await (window as unknown as { axe: typeof axe }).axe.run({
      resultTypes: ["violations"],
      preload: false,
    });
    const faults = violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
    return document.documentElement.scrollWidth > innerWidth ? [...faults, "the page scrolls sideways"] : faults;
  });
}
