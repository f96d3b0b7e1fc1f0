import {
  keepPreviousData,
  MutationCache,
  QueryCache,
  QueryClient,
  queryOptions,
  useQuery,
  type UseQueryOptions,
} from "@tanstack/react-query";
import { createContext, use } from "react";
import { api, reasonOf, unwrap } from "./client";
import type { operations } from "./schema";
import type { Policy, PolicySpec, Recommendation, Ref, Session } from "./types";

/** As often as nodes report. */
const REFRESH_MS = 5000;

export type Query<Id extends keyof operations> = NonNullable<operations[Id]["parameters"]["query"]>;

export const sessionQuery = queryOptions({
  queryKey: ["session"],
  queryFn: ({ signal }) => unwrap(api.GET("/api/v1/session", { signal })),
  refetchInterval: ({ state }) => (reasonOf(state.error) === "Unauthorized" ? false : 3 * REFRESH_MS),
});

function askAgainWhoTheViewerIs(error: Error) {
  if (reasonOf(error) === "Unauthorized") void queryClient.invalidateQueries(sessionQuery);
}

export const queryClient: QueryClient = new QueryClient({
  // The next refresh is the retry, and loopback works while the browser thinks that it is offline.
  defaultOptions: {
    queries: { retry: false, networkMode: "always", gcTime: 60_000 },
    mutations: { networkMode: "always" },
  },
  queryCache: new QueryCache({
    onError: (error, query) => query.queryKey[0] !== "session" && askAgainWhoTheViewerIs(error),
  }),
  mutationCache: new MutationCache({ onError: askAgainWhoTheViewerIs }),
});

export const SessionContext = createContext<Session | null>(null);
export const PausedContext = createContext(false);

export function useSession(): Session {
  const session = use(SessionContext);
  if (!session) throw new Error("useSession needs a SessionContext");
  return session;
}

/** Keeps a query fresh. While a changed filter loads, the last answer stays on the page. */
function useLive<T>(options: UseQueryOptions<T>) {
  const live = !use(PausedContext);
  return useQuery<T>({
    placeholderData: keepPreviousData,
    refetchInterval: live && REFRESH_MS,
    refetchOnWindowFocus: live,
    ...options,
  });
}

const pathOf = ({ namespace, name }: Ref) => ({ namespace, name });

export const useOverview = (query: Query<"getOverview">) =>
  useLive({
    queryKey: ["overview", query],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/overview", { params: { query }, signal })),
  });

export const useWorkloads = (query: Query<"listWorkloads">) =>
  useLive({
    queryKey: ["workloads", query],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/workloads", { params: { query }, signal })),
  });

export const useWorkload = (workload: Ref | undefined, query: Query<"getWorkload">) =>
  useLive({
    queryKey: ["workload", workload, query],
    queryFn: ({ signal }) =>
      unwrap(api.GET("/api/v1/workloads/{namespace}/{name}", { params: { path: pathOf(workload!), query }, signal })),
    enabled: workload !== undefined,
  });

export const useNodes = (query: Query<"listNodes">) =>
  useLive({
    queryKey: ["nodes", query],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/nodes", { params: { query }, signal })),
  });

export const useNode = (name: string, query: Query<"getNode">) =>
  useLive({
    queryKey: ["node", name, query],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/nodes/{name}", { params: { path: { name }, query }, signal })),
  });

export const usePolicies = (query: Query<"listPolicies">) =>
  useLive({
    queryKey: ["policies", query],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/policies", { params: { query }, signal })),
  });

export const policyKey = (policy: Ref) => ["policy", pathOf(policy)];

export const usePolicy = (policy: Ref) =>
  useLive({
    queryKey: policyKey(policy),
    queryFn: ({ signal }) =>
      unwrap(api.GET("/api/v1/policies/{namespace}/{name}", { params: { path: pathOf(policy) }, signal })),
  });

export const useRecommendations = (query: Query<"listRecommendations">) =>
  useLive({
    queryKey: ["recommendations", query],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/recommendations", { params: { query }, signal })),
  });

export const useBenchmarks = (query: Query<"listBenchmarks">) =>
  useLive({
    queryKey: ["benchmarks", query],
    queryFn: ({ signal }) => unwrap(api.GET("/api/v1/benchmarks", { params: { query }, signal })),
  });

/** A stored run does not change, so it is asked for once. */
export const useBenchmark = (run: Ref) =>
  useQuery({
    queryKey: ["benchmark", pathOf(run)],
    queryFn: ({ signal }) =>
      unwrap(api.GET("/api/v1/benchmarks/{namespace}/{name}", { params: { path: pathOf(run) }, signal })),
    refetchOnWindowFocus: false,
  });

export const savePolicy = (policy: Policy, spec: PolicySpec, dryRun = false) =>
  unwrap(
    api.PUT("/api/v1/policies/{namespace}/{name}", {
      params: { path: pathOf(policy), query: { dryRun } },
      body: { version: policy.version, spec },
    }),
  );

export const applyRecommendation = ({ policy, workload, id }: Recommendation) =>
  unwrap(
    api.POST("/api/v1/policies/{namespace}/{name}/apply", {
      params: { path: pathOf(policy) },
      body: { workload: workload.name, id },
    }),
  );

/** Shows a policy that has just been saved, and asks again for all that it may have changed. */
export async function adopt(saved: Policy) {
  // An answer that is on its way is older.
  await queryClient.cancelQueries({ queryKey: policyKey(saved) });
  queryClient.setQueryData(policyKey(saved), saved);
  void queryClient.invalidateQueries({
    predicate: ({ queryKey }) => queryKey[0] !== "policy" && queryKey[0] !== "policy-check",
  });
}
