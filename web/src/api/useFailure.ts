import type { UseQueryResult } from "@tanstack/react-query";
import { useState } from "react";

/** A query's error. One that has no data forgets it during each new attempt, which would make the page flicker. */
export function useFailure({ error, isSuccess }: UseQueryResult): Error | null {
  const [kept, setKept] = useState(error);
  const current = isSuccess ? null : (error ?? kept);
  if (current !== kept) setKept(current);
  return current;
}
