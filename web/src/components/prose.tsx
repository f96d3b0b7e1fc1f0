import type { ReactNode } from "react";
import { sentence } from "../lib/format";

/** One of the API's messages as a sentence, with what stands in backquotes as code. */
export function prose(message: string): ReactNode {
  return sentence(message)
    .split(/`([^`]+)`/)
    .map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}
