import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { hostname } from "node:os";
import { afterAll, assert, beforeAll, describe } from "vitest";
import type { Policy, PolicySpec } from "../src/api/types";
import { accessibilityFaults, ask, box, button, diffIn, go, MARKUP, option, region, save, test } from "./fixtures";
import { LocalNode } from "./node";
import { type Observation, steer } from "./steering";

const node = new LocalNode();
let observe: () => Observation;

const policyOf = async (name: string) => (await ask<Policy>(node.address, "GET", `policies/default/${name}`)).body;

/** Saves as another person would. */
async function saveElsewhere(name: string, spec: PolicySpec) {
  const { version } = await policyOf(name);
  const { status, body } = await ask(node.address, "PUT", `policies/default/${name}`, { version, spec });
  assert.equal(status, 200, JSON.stringify(body));
}

beforeAll(async () => {
  await node.start();
  [observe] = await Promise.all([node.traffic("camera", "detector"), node.traffic("loader", "archive")]);
});
afterAll(() => node.stop());

// The tests mostly wait for the next report, and each edits a policy of its own. Only a test's own
// `expect` can poll while others run.
describe.concurrent("against memlane up", () => {
  test("the map leads to a workload, whose charts show its calls", async ({ expect, open }) => {
    const page = await open(node.address);
    await page.getByRole("row", { name: /default\/camera default\/detector shared/ }).waitFor();
    expect(page.url()).toMatch(/#\/$/);
    await expect.poll(() => page.getByRole("group", { name: "Calls" }).innerText()).toMatch(/[1-9][\d.]*k?\/s/);
    await region(page, "Who calls whom").getByRole("link", { name: "camera" }).click();

    await page.getByRole("cell", { name: MARKUP }).waitFor();
    await expect.poll(() => region(page, "Latency by phase").innerText()).toMatch(/Waiting\s+[\d.]+ ms/);
    await expect.poll(() => region(page, "Payload sizes").innerText()).toMatch(/Below\s+[1-9]/);
    await region(page, "Payload sizes").getByRole("application").press("Home");
    expect(await page.locator(".tooltip").innerText()).toMatch(/Up to 1 KiB.*[89]\d(\.\d)?%/s);

    await page.locator(".page-facts a").click();
    await expect.poll(() => region(page, "Pool").innerText()).toMatch(/Used\s+[\d.]+ MiB/);
    await region(page, "Calibration curve").getByRole("application").press("End");
    expect(await page.locator(".tooltip").innerText()).toMatch(/A copy of 256 MiB.*cpu.* ms/s);
  });

  test("the threshold, injection and polling reach a running process, and are marked on its charts", async ({
    expect,
    open,
  }) => {
    const page = await open(node.address, "/workloads/default/camera");
    // A change is a difference between two reports, so the first must be in before anything changes.
    await page.getByRole("row", { name: /^Offload threshold .* Default/i }).waitFor();
    await go(page, "/policies/default/camera");
    await steer(page, expect, observe);
    await region(page, "Governs").getByRole("link").click();
    await page.getByRole("row", { name: "Offload threshold 64Ki Policy" }).waitFor();
    await region(page, "Throughput").getByText("Policy change").waitFor();
  });

  test("the editor refuses bad values, merges another person's save, and asks about a conflict", async ({
    expect,
    open,
  }) => {
    await saveElsewhere("detector", { engine: "cpu" });
    const page = await open(node.address, "/policies/default/detector");
    await box(page, "Quota").fill("512m");
    await option(page, "Mode", "pipelined").check();
    await button(page, "Review and save").click();
    await page.getByText("512m is ambiguous").waitFor();
    expect(await page.locator(":focus").getAttribute("aria-label")).toBe("Quota");
    expect(await page.getByRole("dialog").count()).toBe(0);
    await box(page, "Quota").fill("512Mi");

    await page.getByRole("link", { name: "Overview" }).click();
    await button(page, "Keep editing").click();

    // Paused, the page learns of the other save only from the server's refusal.
    await button(page, "Pause updates").click();
    await button(page, "Review and save").click();
    const dialog = page.getByRole("dialog");
    await dialog.getByText("The server accepts this policy.").waitFor();
    await saveElsewhere("detector", { engine: "cpu", mode: "sync", copyThreads: 2 });
    await button(dialog, "Save").click();
    await dialog.getByText("someone else saved first").waitFor();
    expect(await button(dialog, "Save").isDisabled()).toBe(true);
    expect(await accessibilityFaults(page)).toEqual([]);
    await button(dialog, "Keep mine: pipelined").click();
    expect(await save(page)).toEqual(["copyThreads auto to 2", "mode sync to pipelined", "memory.quota 2Gi to 512Mi"]);
    expect((await policyOf("detector")).spec).toMatchObject({
      engine: "cpu",
      mode: "pipelined",
      copyThreads: 2,
      memory: { quota: 512 << 20 },
    });
  });

  test("one click applies a recommendation", async ({ expect, open }) => {
    await saveElsewhere("loader", { autotune: { objective: "cpu" } });
    const page = await open(node.address, "/recommendations?q=loader");
    const advice = page.getByRole("article", { name: "default/loader" });
    await advice.getByText("Calls observed").waitFor();
    expect(await diffIn(advice)).toContain("polling.strategy auto to block");
    expect(await accessibilityFaults(page)).toEqual([]);
    await button(advice, "Apply").click();
    await page.getByRole("link", { name: "Review or revert" }).click();
    expect(await option(page, "Polling strategy", "block").isChecked()).toBe(true);
    expect((await policyOf("loader")).spec).toMatchObject({
      polling: { strategy: "block" },
      autotune: { objective: "cpu" },
    });
  });

  test("a policy can be found and changed by keyboard alone", async ({ expect, open }) => {
    const page = await open(node.address);
    async function tabTo(name: RegExp) {
      const focused = () =>
        page.evaluate(() => document.activeElement?.ariaLabel ?? document.activeElement?.textContent ?? "");
      for (let presses = 0; !name.test(await focused()); presses++) {
        expect(presses, `Tab never reaches ${name}`).toBeLessThan(60);
        await page.keyboard.press("Tab");
      }
    }
    await page.getByRole("heading", { name: "Overview" }).waitFor();
    await page.keyboard.type("gp");
    await page.getByRole("table", { name: "Policies" }).waitFor();
    await page.keyboard.type("/archi");
    await page.getByText("1 policy").waitFor();
    await tabTo(/^default\/archive$/);
    await page.keyboard.press("Enter");
    await box(page, "Offload threshold").waitFor();
    await tabTo(/^Offload threshold slider$/);
    await page.keyboard.press("Home");
    await page.keyboard.press("ArrowRight");
    await tabTo(/^auto$/);
    await page.keyboard.press("ArrowRight");
    await page.keyboard.press("Enter");
    await page.getByText("The server accepts this policy.").waitFor();
    await tabTo(/^Save$/);
    await page.keyboard.press("Enter");
    await page.getByText("Saved default/archive").waitFor();
    expect((await policyOf("archive")).spec).toMatchObject({ offloadThreshold: 8192, cacheInjection: "always" });
  });

  test("a view survives a reload, behind a proxy that adds a prefix", async ({ expect, open, onTestFinished }) => {
    const proxy = createServer((incoming, outgoing) => {
      const target = new URL(incoming.url?.replace("/tools/memlane", "") ?? "", node.address);
      const upstream = request(target, { method: incoming.method, headers: incoming.headers }, (answer) =>
        answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers)),
      );
      incoming.pipe(upstream).on("error", () => outgoing.destroy());
    }).listen(0, "127.0.0.1");
    onTestFinished(() => void proxy.close());
    await once(proxy, "listening");
    const page = await open(
      `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/tools/memlane/${new URL(node.address).hash}`,
      "/workloads",
    );

    await button(page, "Workload").click();
    await page.getByRole("combobox", { name: "Namespace" }).selectOption("default");
    await page.getByRole("searchbox").fill("er");
    await option(page, "Theme", "dark").check();
    await page.waitForURL(/#\/workloads\?sort=name&namespace=default&q=er$/);
    await page.reload();
    await expect
      .poll(() => page.getByRole("table").getByRole("link").allInnerTexts())
      .toEqual(["default/camera", "default/loader"]);
    expect(await page.getByRole("searchbox").inputValue()).toBe("er");
    expect(await page.locator("html").getAttribute("data-theme")).toBe("dark");
    await page.getByRole("searchbox").fill(MARKUP);
    await page.getByText(`No name contains “${MARKUP}”`).waitFor();
  });

  test("a long list is read a page at a time", async ({ expect, open }) => {
    const names = Array.from({ length: 60 }, (_, index) => `shard-${index + 10}`);
    for (const name of names) await node.givePolicy("batch", name);
    const page = await open(node.address, "/policies?namespace=batch");
    const listed = () => page.getByRole("table").getByRole("link").allInnerTexts();
    await button(page, "Next").click();
    await page.getByText("51–60 of 60").waitFor();
    expect(await listed()).toEqual(names.slice(50).map((name) => `batch/${name}`));
    expect(page.url()).toContain("page=2");
    await page.getByRole("searchbox").fill("shard-23");
    await expect.poll(listed).toEqual(["batch/shard-23"]);
  });

  // A sidecar tidies workloads' names, so these have to be put into its answers.
  test("markup stays text on the map and in a chart's tooltip, and stale data is marked", async ({ open }) => {
    const page = await open(node.address, "/policies");
    await page.route(/api\/v1\/(overview|nodes)/, async (route) => {
      const body = await (await route.fetch()).text();
      await route.fulfill({
        body: body.replaceAll(/"(camera|cpu)"/g, JSON.stringify(MARKUP)).replace('"stale":false', '"stale":true'),
      });
    });
    await go(page, "/");
    await region(page, "Who calls whom").getByRole("link", { name: MARKUP }).waitFor();
    await page.getByText("Reports have stopped.").waitFor();
    await go(page, `/nodes/${hostname()}`);
    await region(page, "Calibration curve").getByRole("application").hover();
    await page.locator(".tooltip").getByText(MARKUP).first().waitFor();
    await page.unrouteAll({ behavior: "ignoreErrors" });
  });

  // No test has a DSA node, so this run is made up.
  test("a run of the matrix shows one subscription at a time, and Rocket's claims", async ({ expect, open }) => {
    const cells = ["under", "over"].map((subscription) => ({
      name: `${subscription}/offload-baseline`,
      setting: { transport: "memlane", role: "offload-baseline", mode: "sync", subscription, clients: 1 },
      status: "invalid",
      reason: `fell back when ${subscription}`,
    }));
    const results = {
      machine: { processor: "Made-up", cores: 2 },
      workloads: [{ name: "vit", weights: "seeded", cells }],
      claims: [{ name: "throughput", unit: "x", claimed: 2.1, measured: 1.7, source: "pagerank" }],
    };
    const page = await open(node.address, "/policies");
    await page.route(/api\/v1\/benchmarks\//, (route) =>
      route.fulfill({ json: { scale: "1", ended: "2026-01-01", results } }),
    );
    await go(page, "/benchmarks/lab/matrix");
    await page.getByRole("row", { name: "throughput pagerank 2.1x 1.7x" }).waitFor();
    await page.getByText("Seeded weights stood in for the pretrained ones in vit").waitFor();
    const absent = () => region(page, "vit").getByRole("listitem").allInnerTexts();
    expect(await absent()).toEqual(["Invalid offload-baseline: Fell back when under."]);
    await option(page, "Subscription", "over").click();
    await expect.poll(absent).toEqual(["Invalid offload-baseline: Fell back when over."]);
  });

  test("without the token there is only a way to sign in", async ({ expect, open }) => {
    const page = await open(new URL(node.address).origin, "/workloads");
    await page.getByLabel("Token").fill("wrong");
    expect(await page.getByRole("navigation").count()).toBe(0);
    await button(page, "Sign in").click();
    await page.getByRole("alert").waitFor();
    expect(await accessibilityFaults(page)).toEqual([]);
    await page.getByLabel("Token").fill(node.address);
    await button(page, "Sign in").click();
    await page.getByRole("link", { name: "default/camera" }).waitFor();
    await button(page, "Sign out").click();
    await page.getByRole("heading", { name: "Sign in" }).waitFor();
  });

  test.for([
    ["light", 1400],
    ["dark", 380],
  ] as const)("every page is accessible when %s and %i px wide", async ([colorScheme, width], { expect, open }) => {
    const page = await open(node.address);
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 900 });
    for (const [view, part] of [
      ["/", "Who calls whom"],
      ["/workloads", "CPU cores"],
      ["/workloads/default/camera", "Waiting"],
      ["/nodes", "Hugepages"],
      [`/nodes/${hostname()}`, "Largest free block"],
      ["/policies", "Settings"],
      ["/benchmarks", "Runs are stored only in a cluster"],
      ["/policies/*/default", "Offload threshold"],
    ] as const) {
      await go(page, view);
      await page.getByRole("main").getByText(part).first().waitFor();
      expect(await accessibilityFaults(page), view).toEqual([]);
    }
  });

  test("a node without calls says so, and old data stays, marked, when it stops", async ({
    expect,
    open,
    onTestFinished,
  }) => {
    const idle = await new LocalNode().start();
    onTestFinished(() => idle.stop());
    const page = await open(idle.address, "/workloads/default/absent");
    await page.getByRole("alert").getByText("Not found").waitFor();
    await go(page, "/");
    await page.getByText("No calls yet").waitFor();
    await idle.stop();
    await page.getByText("This is the data of").waitFor();
    await page.getByText("Reconnecting").waitFor();
    expect(await page.getByText("No calls yet").count()).toBe(1);
    await go(page, "/policies");
    await page.getByRole("alert").getByText("memlane does not answer").waitFor();
  });
});
