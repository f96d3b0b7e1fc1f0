/** Edits are kept by key and laid over the newest spec, so saving keeps what others changed meanwhile. */

import type { PolicySpec, SettingChange } from "../api/types";
import { type Field, FIELDS } from "./fields";
import { InvalidValue } from "./values";

export type Texts = Partial<Record<string, string>>;

export interface Draft {
  /** What the person has entered. */
  edits: Texts;
  /** The saved values that they knew of. */
  seen: Texts;
}

export const EMPTY_DRAFT: Draft = { edits: {}, seen: {} };

type Tree = Partial<Record<string, unknown>>;

function read(field: Field, text: string): unknown {
  const trimmed = text.trim();
  if (trimmed === "" || (field.fallback && [field.fallback.toLowerCase(), "auto"].includes(trimmed.toLowerCase())))
    return undefined;
  return field.read ? field.read(trimmed) : trimmed;
}

const show = (field: Field, value: unknown) => (value == null ? field.fallback : (field.show ?? String)(value));

/** The usual spelling of a value, or what is wrong with it. */
export function check(field: Field, text: string): { text: string; problem?: string } {
  try {
    return { text: show(field, read(field, text)) };
  } catch (error) {
    if (error instanceof InvalidValue) return { text, problem: error.message };
    throw error;
  }
}

export function textsOf(spec: PolicySpec): Texts {
  const valueOf = (key: string) =>
    key.split(".").reduce<unknown>((tree, name) => (tree as Tree | undefined)?.[name], spec);
  return Object.fromEntries(FIELDS.map((field) => [field.key, check(field, show(field, valueOf(field.key))).text]));
}

export function differences(from: Texts, to: Texts): SettingChange[] {
  return FIELDS.flatMap(({ key }) => {
    const [before, after] = [from[key], to[key]];
    return before === undefined || after === undefined || before === after ? [] : [{ key, from: before, to: after }];
  });
}

function withValue(tree: Tree, [name = "", ...rest]: string[], value: unknown): Tree {
  const next = {
    ...tree,
    [name]: rest.length > 0 ? withValue((tree[name] as Tree | undefined) ?? {}, rest, value) : value,
  };
  if (next[name] === undefined) delete next[name];
  return next;
}

export interface Conflict {
  key: string;
  theirs: string;
  mine: string;
}

/** What saving a draft over `spec` would do. */
export function plan(spec: PolicySpec, draft: Draft) {
  const saved = textsOf(spec);
  const mine: Texts = {};
  const problems: Texts = {};
  let next: Tree = spec;
  for (const field of FIELDS) {
    const entered = draft.edits[field.key];
    if (entered === undefined) continue;
    const { text, problem } = check(field, entered);
    // A value that was typed and then put back is no edit, and must not undo someone else's.
    if (text === draft.seen[field.key] || text === saved[field.key]) continue;
    mine[field.key] = text;
    if (problem) problems[field.key] = problem;
    else next = withValue(next, field.key.split("."), read(field, text));
  }
  const changes = differences(saved, mine);
  const theirs = changes.length > 0 ? differences(draft.seen, saved) : [];
  return {
    spec: next as PolicySpec,
    saved,
    changes,
    problems,
    /** What others changed, apart from the conflicts. */
    merged: theirs.filter(({ key }) => !(key in mine)),
    conflicts: theirs.flatMap(({ key, to }): Conflict[] =>
      key in mine ? [{ key, theirs: to, mine: mine[key] ?? "" }] : [],
    ),
  };
}

export type Plan = ReturnType<typeof plan>;

/** The text to show in a key's control. */
export function shown(field: Field, draft: Draft, saved: Texts): string {
  const entered = draft.edits[field.key];
  const current = saved[field.key] ?? field.fallback;
  if (entered === undefined) return current;
  const { text } = check(field, entered);
  return text === draft.seen[field.key] && text !== current ? current : entered;
}

/** Enters values over the plan's. An undefined one goes back to what is saved. */
export function edit(draft: Draft, { saved, changes, conflicts }: Plan, values: Texts): Draft {
  if (changes.length === 0) return { edits: values, seen: saved };
  // The form shows the newest value of every key that is not in conflict.
  const known = Object.keys(values).filter((key) => !conflicts.some((conflict) => conflict.key === key));
  return {
    edits: { ...draft.edits, ...values },
    seen: { ...draft.seen, ...Object.fromEntries(known.map((key) => [key, saved[key]])) },
  };
}

export function resolve(draft: Draft, { key, theirs }: Conflict, keep: "mine" | "theirs"): Draft {
  return {
    edits: keep === "mine" ? draft.edits : { ...draft.edits, [key]: undefined },
    seen: { ...draft.seen, [key]: theirs },
  };
}
