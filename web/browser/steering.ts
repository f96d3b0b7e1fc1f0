import type { Page } from "playwright-core";
import type { ExpectStatic } from "vitest";
import { box, button, option, region, save } from "./fixtures";

/** A line that e2e/programs/observed.py prints. */
export interface Observation {
  offloads: boolean;
  injects: boolean;
  blocks: boolean;
}

/** Changes the threshold, injection and polling on the open policy page, and sees each reach the caller. */
export async function steer(page: Page, expect: ExpectStatic, observe: () => Observation | Promise<Observation>) {
  await expect.poll(observe).toMatchObject({ offloads: false, blocks: true });

  await box(page, "Offload threshold").fill("64 KiB");
  await option(page, "Cache injection", "always").check();
  expect(await save(page)).toEqual(["offloadThreshold auto to 64Ki", "cacheInjection auto to always"]);
  await expect.poll(observe).toEqual({ offloads: true, injects: true, blocks: true });

  await option(page, "Cache injection", "never").check();
  await option(page, "Polling strategy", "spin").check();
  expect(await save(page)).toEqual(["cacheInjection always to never", "polling.strategy auto to spin"]);
  await expect.poll(observe).toEqual({ offloads: true, injects: false, blocks: false });

  await region(page, "History").getByRole("button", { name: "Revert" }).first().click();
  expect(await save(page)).toEqual(["cacheInjection never to always", "polling.strategy spin to auto"]);
  await expect.poll(observe).toEqual({ offloads: true, injects: true, blocks: true });
  expect(await button(page, "Review and save").count()).toBe(0);
}
