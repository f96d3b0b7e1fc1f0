/** The two keys that are not scalars, written on one line as `memlane policy set` takes them. */

import type { PolicySpec } from "../api/types";
import { InvalidValue } from "./values";

type Callers = NonNullable<PolicySpec["allow"]>;
type Selector = NonNullable<PolicySpec["selector"]>;

const MOST_CALLERS = 128;

export const showCallers = (callers: Callers) =>
  callers
    .map(({ namespace, serviceAccount }) => (serviceAccount ? `${namespace}/${serviceAccount}` : namespace))
    .join(", ");

export const splitCallers = (text: string) => text.split(/[\s,]+/).filter(Boolean);

export function readCallers(text: string): Callers | undefined {
  const callers = [...new Set(splitCallers(text))].map((entry) => {
    const [, namespace, serviceAccount] =
      /^([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)(?:\/([a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?))?$/.exec(entry) ?? [];
    if (!namespace)
      throw new InvalidValue(
        `${entry} is neither a namespace nor namespace/account. Names are in lower case, and there are no wildcards.`,
      );
    return serviceAccount ? { namespace, serviceAccount } : { namespace };
  });
  if (callers.length > MOST_CALLERS) throw new InvalidValue(`A policy allows at most ${MOST_CALLERS} callers.`);
  return callers.length > 0 ? callers : undefined;
}

export function showSelector({ matchLabels = {}, matchExpressions = [] }: Selector): string {
  const terms = [
    ...Object.entries(matchLabels)
      .map(([key, value]) => `${key}=${value}`)
      .sort(),
    ...matchExpressions.map(
      ({ key, operator, values = [] }) =>
        ({ Exists: key, DoesNotExist: `!${key}` })[operator] ??
        `${key} ${operator.toLowerCase()} (${values.join(",")})`,
    ),
  ];
  return terms.join(", ") || "{}";
}

const NAME = "[A-Za-z0-9](?:[-\\w.]{0,61}[A-Za-z0-9])?";
const KEY = `(?:[a-z0-9][-a-z0-9.]{0,252}/)?${NAME}`;
const EQUALITY = new RegExp(`^(${KEY}) *(==?|!=) *(${NAME})?$`);
// A label's value may be empty, so `zone!=` is shown as `zone notin ()`.
const VALUE = ` *(?:${NAME} *)?`;
const MEMBERSHIP = new RegExp(`^(${KEY}) +(in|notin) *\\((${VALUE}(?:,${VALUE})*)\\)$`);
const EXISTENCE = new RegExp(`^(!?) *(${KEY})$`);

export function readSelector(text: string): Selector {
  if (text === "{}") return {};
  const labels = new Map<string, string>();
  const matchExpressions: NonNullable<Selector["matchExpressions"]> = [];
  for (const term of text.split(/,(?![^(]*\))/).map((term) => term.trim())) {
    const [equality, membership, existence] = [EQUALITY, MEMBERSHIP, EXISTENCE].map((pattern) => pattern.exec(term));
    if (equality) {
      const [, key = "", operator, value = ""] = equality;
      if (operator === "!=") matchExpressions.push({ key, operator: "NotIn", values: [value] });
      else if (labels.has(key))
        throw new InvalidValue(`A pod has one value of ${key}. Write ${key} in (a,b) for either.`);
      else labels.set(key, value);
    } else if (membership) {
      const [, key = "", operator, list = ""] = membership;
      const values = list.split(",").map((value) => value.trim());
      matchExpressions.push({ key, operator: operator === "in" ? "In" : "NotIn", values });
    } else if (existence) {
      matchExpressions.push({ key: existence[2] ?? "", operator: existence[1] ? "DoesNotExist" : "Exists" });
    } else {
      throw new InvalidValue(
        `“${term}” is not a label selector. Write app=detector, tier in (a,b), or {} for every pod.`,
      );
    }
  }
  return {
    ...(labels.size > 0 && { matchLabels: Object.fromEntries(labels) }),
    ...(matchExpressions.length > 0 && { matchExpressions }),
  };
}
