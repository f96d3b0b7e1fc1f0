import { useParams, useSearchParams } from "react-router";
import type { Query } from "../api/queries";
import type { Ref } from "../api/types";

type Window = NonNullable<Query<"getOverview">["window"]>;

export const WINDOW_SECONDS: Record<Window, number> = { "5m": 300, "15m": 900, "1h": 3600 };
export const WINDOWS = ["5m", "15m", "1h"] as const satisfies Window[];

/** A part of the view, kept in the address. Changing any but the page goes back to the first page. */
export function useParam(name: string) {
  const [params, setParams] = useSearchParams();
  function set(value: string) {
    // The hook's own copy is a render old if two controls change in quick succession.
    const next = new URLSearchParams(location.hash.split("?")[1]);
    next.delete("page");
    if (value) next.set(name, value);
    else next.delete(name);
    setParams(next, { replace: name === "q" && params.has("q") });
  }
  return [params.get(name) ?? "", set] as const;
}

/** The first option is the default, and stays out of the address. */
export function useChoice<T extends string>(name: string, options: readonly [T, ...T[]]) {
  const [value, set] = useParam(name);
  return [
    options.find((option) => option === value) ?? options[0],
    (next: T) => set(next === options[0] ? "" : next),
  ] as const;
}

export const useWindow = () => useChoice("window", WINDOWS);

/** The namespace and the search, as the API takes them. */
export function useFilter() {
  const [namespace] = useParam("namespace");
  const [q] = useParam("q");
  return { namespace: namespace || undefined, q: q.trim() || undefined };
}

export function useRouteRef(): Ref {
  const { namespace = "", name = "" } = useParams();
  return { namespace, name };
}

/** Makes addresses that keep the namespace and the window. */
export function useLinks() {
  const [params] = useSearchParams();
  const kept = new URLSearchParams(
    [...params].filter(([name]) => name === "namespace" || name === "window"),
  ).toString();
  const to = (...segments: string[]) => ({ pathname: `/${segments.map(encodeURIComponent).join("/")}`, search: kept });
  return {
    to,
    workload: (workload: Ref) => to("workloads", workload.namespace, workload.name),
    policy: (policy: Ref) => to("policies", policy.namespace, policy.name),
    benchmark: (run: Ref) => to("benchmarks", run.namespace, run.name),
  };
}
