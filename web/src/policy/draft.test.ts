import { describe, expect, test } from "vitest";
import openapi from "../../../operator/dashboard/api/openapi.json";
import type { PolicySpec } from "../api/types";
import { check, edit, EMPTY_DRAFT, plan, resolve, shown, type Texts, textsOf } from "./draft";
import { FIELDS } from "./fields";

const field = (key: string) => FIELDS.find((field) => field.key === key)!;
const draftOver = (spec: PolicySpec, values: Texts) => edit(EMPTY_DRAFT, plan(spec, EMPTY_DRAFT), values);

interface Schema {
  description?: string;
  enum?: string[];
  properties?: Record<string, Schema>;
}

test("the editor has every key, value and default of the API's schema", () => {
  const leaves = (schema: Schema, key: string): [string, Schema][] =>
    schema.properties && key !== "selector"
      ? Object.entries(schema.properties).flatMap(([name, child]) => leaves(child, key ? `${key}.${name}` : name))
      : [[key, schema]];
  const wanted = leaves(openapi.components.schemas.PolicySpec, "").map(([key, schema]) => [
    key,
    [/default is `(.+)`/.exec(schema.description ?? "")?.[1] ?? "", schema.enum?.toSorted()],
  ]);
  const offered = FIELDS.map(({ key, fallback, control }) => [
    key,
    [fallback, control.kind === "choice" ? control.options.toSorted() : undefined],
  ]);
  expect(Object.fromEntries(offered)).toEqual(Object.fromEntries(wanted));
});

describe("a value", () => {
  test.each<[string, string, PolicySpec]>([
    ["offloadThreshold", " 2 MiB ", { offloadThreshold: "2Mi" }],
    ["offloadThreshold", "1.5mi", { offloadThreshold: "1536Ki" }],
    ["offloadThreshold", "1M", { offloadThreshold: 1_000_000 }],
    ["offloadThreshold", "0", { offloadThreshold: 0 }],
    ["copyThreads", "64", { copyThreads: 64 }],
    ["polling.spinBudget", "1.5 µs", { polling: { spinBudget: "1500ns" } }],
    ["polling.spinBudget", "1000ms", { polling: { spinBudget: "1s" } }],
    ["polling.deferFraction", ".57", { polling: { deferFraction: "57%" } }],
    [
      "allow",
      "ingest/loader batch, batch",
      { allow: [{ namespace: "ingest", serviceAccount: "loader" }, { namespace: "batch" }] },
    ],
    ["selector", "{}", { selector: {} }],
    ["selector", "zone!=", { selector: { matchExpressions: [{ key: "zone", operator: "NotIn", values: [""] }] } }],
    [
      "selector",
      "a.io/app=x, tier in (a, b), !old, zone!=c",
      {
        selector: {
          matchLabels: { "a.io/app": "x" },
          matchExpressions: [
            { key: "tier", operator: "In", values: ["a", "b"] },
            { key: "old", operator: "DoesNotExist" },
            { key: "zone", operator: "NotIn", values: ["c"] },
          ],
        },
      },
    ],
  ])("%s=%s is saved as the API server takes it", (key, text, spec) => {
    expect(plan({}, draftOver({}, { [key]: text })).spec).toEqual(spec);
    expect(plan({}, draftOver({}, textsOf(spec))).spec).toEqual(spec);
  });

  test.each([
    ["offloadThreshold", "512m", "ambiguous"],
    ["offloadThreshold", "-1", "Write a size"],
    ["offloadThreshold", "2Ti", "from 0 to 1Ti"],
    ["memory.quota", "1Mi", "from 2Mi"],
    ["copyThreads", "0", "1 to 64"],
    ["pipelineDepth", "1.5", "1 to 1024"],
    ["polling.spinBudget", "50", "with a unit"],
    ["polling.spinBudget", "2s", "longest"],
    ["polling.deferFraction", "90", "at most 100%"],
    ["allow", "*", "no wildcards"],
    ["selector", "app=a,app=b", "one value"],
    ["selector", "app=a,", "not a label selector"],
  ])("%s=%s is refused", (key, text, remedy) => {
    expect(check(field(key), text).problem).toContain(remedy);
  });

  test.each([
    ["selector", "a.io/app=x, tier in (a, b), !old, zone!=c"],
    ["allow", "ingest/loader, batch"],
    ["offloadThreshold", "1.5 MiB"],
    ["polling.spinBudget", "0.5 ms"],
    ["polling.deferFraction", "0.5 %"],
  ])("%s=%s is refused or understood at each keystroke", (key, text) => {
    for (let length = 1; length <= text.length; length++) {
      const checked = check(field(key), text.slice(0, length));
      expect(check(field(key), checked.text)).toEqual(checked);
    }
  });

  test("is valid at every stop of a slider", () => {
    const stops = FIELDS.flatMap((field) =>
      field.control.kind === "slider" ? field.control.stops.map((stop) => [check(field, stop), stop] as const) : [],
    );
    expect(stops.length).toBeGreaterThan(50);
    for (const [checked, text] of stops) expect(checked).toEqual({ text });
  });
});

describe("a draft", () => {
  const spec: PolicySpec = { offloadThreshold: 1048576, engine: "cpu", polling: { deferFraction: 0.9 } };

  test("rewrites only the keys whose meaning changes, and drops those that go back to the default", () => {
    const draft = draftOver(spec, { offloadThreshold: "1 MiB", engine: "auto", "polling.strategy": "spin" });
    expect(plan(spec, draft).spec).toEqual({
      offloadThreshold: 1048576,
      polling: { deferFraction: 0.9, strategy: "spin" },
    });
  });

  test("keeps what someone else changed, also in a key that was edited and put back", () => {
    const draft = draftOver(spec, { mode: "sync", engine: "cpu" });
    const next = plan({ ...spec, engine: "dsa" }, draft);
    expect(next).toMatchObject({
      spec: { mode: "sync", engine: "dsa" },
      conflicts: [],
      merged: [{ key: "engine", from: "cpu", to: "dsa" }],
    });
    expect(shown(field("engine"), draft, next.saved)).toBe("dsa");
    expect(plan(next.spec, edit(draft, next, { engine: "cpu" }))).toMatchObject({
      spec: { engine: "cpu" },
      conflicts: [],
    });
  });

  test("conflicts where both changed one key, until a value is chosen", () => {
    const theirs: PolicySpec = { ...spec, engine: "dsa" };
    let draft = draftOver(spec, { engine: "auto" });
    draft = edit(draft, plan(theirs, draft), { engine: "gpu" });
    const conflict = { key: "engine", theirs: "dsa", mine: "gpu" };
    expect(plan(theirs, draft).conflicts).toEqual([conflict]);
    expect(plan(theirs, resolve(draft, conflict, "mine"))).toMatchObject({ spec: { engine: "gpu" }, conflicts: [] });
    expect(plan(theirs, resolve(draft, conflict, "theirs"))).toMatchObject({ changes: [], conflicts: [] });
  });
});
