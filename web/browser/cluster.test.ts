/** e2e/dashboard_test.go starts the pods and a `memlane dashboard` for each viewer, and then runs this. */

import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { describe } from "vitest";
import type { Policy } from "../src/api/types";
import { ask, box, button, go, MARKUP, option, region, setting, test } from "./fixtures";
import { type Observation, steer } from "./steering";

const [NAMESPACE, NODE, EDITOR, READER, STRANGER] = [
  setting("NAMESPACE"),
  setting("NODE_NAME"),
  setting("EDITOR_ADDRESS"),
  setting("READER_ADDRESS"),
  setting("STRANGER_ADDRESS"),
];

const kubectl = async (...args: string[]) =>
  (await promisify(execFile)("kubectl", ["--namespace", NAMESPACE, ...args])).stdout;
const route = new RegExp(`${NAMESPACE}/pod-camera ${NAMESPACE}/detector shared`);

describe.concurrent("against a cluster", () => {
  test("an editor sees live traffic, and changes the threshold, injection and polling of a running pod", async ({
    expect,
    open,
  }) => {
    const page = await open(EDITOR, `/?namespace=${NAMESPACE}`);
    await page.getByRole("row", { name: route }).waitFor();
    await region(page, "Who calls whom").getByRole("link", { name: "pod-camera" }).click();
    await page.getByRole("cell", { name: MARKUP }).waitFor();
    await expect.poll(() => region(page, "Latency by phase").innerText()).toMatch(/Waiting\s+[\d.]+ ms/);
    await page.getByRole("link", { name: "Open policy" }).click();

    await steer(page, expect, async () => JSON.parse(await kubectl("logs", "camera", "--tail=1")) as Observation);
    expect(
      await kubectl(
        "get",
        "offloadpolicy",
        "pod-camera",
        "--output=jsonpath={.spec.offloadThreshold} {.spec.cacheInjection}",
      ),
    ).toBe("64Ki always");
    // The editor's own name is markup too.
    expect(await region(page, "History").innerText()).toContain(MARKUP);

    await region(page, "Governs").getByRole("link").click();
    await page.getByRole("row", { name: "Offload threshold 64Ki Policy" }).waitFor();
    await region(page, "Throughput").getByText("Policy change").waitFor();
    await page.getByRole("link", { name: NODE, exact: true }).click();
    await expect.poll(() => region(page, "Pool").innerText()).toMatch(/Used\s+[\d.]+ [MG]iB/);
  });

  test("a reader sees one namespace, and cannot save", async ({ expect, open }) => {
    const page = await open(READER);
    await page.getByRole("row", { name: route }).waitFor();
    expect(await page.getByRole("option").allInnerTexts()).toEqual(["Your namespaces", NAMESPACE]);
    await go(page, `/nodes/${NODE}`);
    await page.getByText("You may not see this").waitFor();

    const path = `policies/${NAMESPACE}/pod-detector`;
    await go(page, `/${path}`);
    await page.getByText("You may read this policy, but not change it").waitFor();
    expect(await box(page, "Offload threshold").isDisabled()).toBe(true);
    expect(await option(page, "Polling strategy", "spin").isDisabled()).toBe(true);
    expect(await button(page, "Review and save").count()).toBe(0);

    const { version } = (await ask<Policy>(READER, "GET", path)).body;
    expect(await ask(READER, "PUT", path, { version, spec: { engine: "cpu" } })).toMatchObject({ status: 403 });
    expect(await kubectl("get", "offloadpolicy", "pod-detector", "--output=jsonpath={.spec.engine}")).toBe("auto");
  });

  test("an anonymous viewer, and one without a role, see nothing", async ({ expect, open }) => {
    await expect
      .poll(async () => (await ask<{ totalEdges: number }>(READER, "GET", "overview")).body.totalEdges)
      .toBeGreaterThan(0);
    const view = `/workloads/${NAMESPACE}/pod-camera`;
    const anonymous = await open(new URL(EDITOR).origin, view);
    await anonymous.getByRole("heading", { name: "Sign in" }).waitFor();
    expect(await anonymous.locator("body").innerText()).not.toMatch(/camera|detector/);
    expect(await ask(new URL(EDITOR).origin, "GET", "overview")).toMatchObject({ status: 401 });

    const stranger = await open(STRANGER);
    await stranger.getByText("Nothing that you may see").waitFor();
    expect(await stranger.getByRole("main").innerText()).not.toContain(NAMESPACE);
    await go(stranger, view);
    await stranger.getByText("You may not see this").waitFor();
  });
});
