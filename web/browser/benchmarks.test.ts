/** e2e/bench_test.go stores a real run and two made from it, starts a `memlane dashboard` for each viewer, and then runs this. */

import { describe } from "vitest";
import { accessibilityFaults, button, go, MARKUP, region, setting, test } from "./fixtures";

const [NAMESPACE, RUN, NODE, READER, STRANGER] = [
  setting("NAMESPACE"),
  setting("RUN"),
  setting("NODE_NAME"),
  setting("READER_ADDRESS"),
  setting("STRANGER_ADDRESS"),
];

describe.concurrent("stored benchmark runs", () => {
  test("a reader finds a run, and reads it when light and wide or dark and narrow", async ({ expect, open }) => {
    const page = await open(READER);
    await page.getByRole("link", { name: "Benchmarks" }).click();
    await page.getByRole("row", { name: new RegExp(`${RUN} .* ${NODE} pagerank 0.01`) }).waitFor();
    expect(await accessibilityFaults(page)).toEqual([]);
    await page.getByRole("link", { name: RUN }).click();

    await page
      .getByRole("group", { name: "pagerank", exact: true })
      .getByText(/gRPC takes [\d.]+k?x as long/)
      .waitFor();
    const figures = region(page, "pagerank");
    for (const cell of ["memlane", "grpc"])
      await figures.getByRole("row", { name: new RegExp(`^${cell} [\\d.]+ [µm]?s ±>?\\d+% [\\d.]+k?/s`) }).waitFor();
    expect(await figures.getByRole("listitem").innerText()).toMatch(/^Not run ray: \w/);
    expect(await page.getByRole("main").innerText()).toContain("Payloads are at scale 0.01");
    expect(await page.getByText("Rocket's claims").count()).toBe(0);
    expect(await accessibilityFaults(page)).toEqual([]);
    await page.emulateMedia({ colorScheme: "dark" });
    await page.setViewportSize({ width: 380, height: 900 });
    await page.locator("html[data-theme=dark]").waitFor();
    expect(await accessibilityFaults(page)).toEqual([]);
  });

  test("markup stays text, and a run that is loading, unreadable or absent says so", async ({ open }) => {
    const page = await open(READER, "/policies");
    let release = () => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    await page.route(/api\/v1\/benchmarks\/.*\/markup/, (route) => released.then(() => route.continue()));
    await go(page, `/benchmarks/${NAMESPACE}/markup`);
    await page.getByRole("heading", { name: "markup" }).waitFor();
    await page.getByRole("status", { name: "Loading" }).waitFor();
    release();
    await region(page, MARKUP).getByRole("cell", { name: MARKUP, exact: true }).waitFor();

    await go(page, `/benchmarks/${NAMESPACE}/newer`);
    await page.getByRole("alert").getByText("This run has format 2").waitFor();
    await button(page, "Try again").waitFor();
    await go(page, `/benchmarks/${NAMESPACE}/absent`);
    await page.getByRole("alert").getByText("Not found").waitFor();
    await go(page, "/benchmarks");
    await page.getByRole("cell", { name: MARKUP }).first().waitFor();
  });

  test("a viewer without a role sees no run", async ({ expect, open }) => {
    const page = await open(STRANGER, "/benchmarks");
    await page.getByText("No runs that you may see").waitFor();
    expect(await page.getByRole("main").innerText()).not.toContain(NAMESPACE);
    await go(page, `/benchmarks/${NAMESPACE}/${RUN}`);
    await page.getByText("You may not see this").waitFor();
  });
});
