import createClient from "openapi-fetch";
import type { paths } from "./schema";
import { token } from "./token";
import type { Problem } from "./types";

const TIMEOUT_MS = 20_000;

export class ApiError extends Error {
  constructor(readonly problem: Problem) {
    super(problem.message);
  }
}

export const reasonOf = (error: unknown) => (error instanceof ApiError ? error.problem.reason : undefined);

export const api = createClient<paths>({
  baseUrl: new URL(".", location.href).href,
  fetch: (request) => {
    const secret = token();
    if (secret) request.headers.set("Authorization", `Bearer ${secret}`);
    return fetch(request, {
      cache: "no-store",
      signal: AbortSignal.any([request.signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
  },
});

/** Gives a request's data, or throws an ApiError. */
export async function unwrap<T>(request: Promise<{ data?: T; error?: Problem; response: Response }>): Promise<T> {
  const { data, error, response } = await request.catch(() => {
    throw new ApiError({
      reason: "Unavailable",
      message:
        "memlane does not answer; check that the command that opened this page still runs, and that the network is up",
    });
  });
  if (data !== undefined) return data;
  // A proxy's error page is no Problem.
  throw new ApiError(
    error?.reason
      ? error
      : {
          reason: response.status === 401 ? "Unauthorized" : "Unavailable",
          message: `the server answered with status ${response.status}; check any proxy in front of memlane`,
        },
  );
}
