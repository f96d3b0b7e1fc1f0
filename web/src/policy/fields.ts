import type { PolicySpec } from "../api/types";
import { readCallers, readSelector, showCallers, showSelector } from "./lists";
import {
  parseDuration,
  parseFraction,
  parseSize,
  quantity,
  readCount,
  readFraction,
  readSize,
  readSpinBudget,
} from "./values";

export type Control =
  | { kind: "choice"; options: string[] }
  | { kind: "slider"; stops: string[]; measure: (text: string) => number }
  | { kind: "callers" }
  | { kind: "text"; placeholder: string };

export interface Field {
  /** Its path in the spec. */
  key: string;
  label: string;
  help: string;
  /** What applies if the key is absent, as text. */
  fallback: string;
  control: Control;
  /** Turns text into the spec's value, or throws InvalidValue. Without it, the text is the value. */
  read?: (text: string) => unknown;
  show?: (value: unknown) => string;
}

const choice = (...options: [string, ...string[]]) => ({
  fallback: options[0],
  control: { kind: "choice", options } as const,
});
const slider = (stops: string[], measure: (text: string) => number) => ({ kind: "slider", stops, measure }) as const;
const powersOfTwo = (from: number, to: number) =>
  Array.from({ length: to - from + 1 }, (_, step) => 2 ** (from + step));

export const SECTIONS: { title: string; hint: string; fields: Field[] }[] = [
  {
    title: "Copying",
    hint: "How a private payload gets into shared memory",
    fields: [
      {
        key: "offloadThreshold",
        label: "Offload threshold",
        help: "Smaller copies stay on the calling thread.",
        fallback: "auto",
        control: slider(powersOfTwo(12, 28).map(quantity), parseSize),
        read: readSize("0", "1Ti"),
      },
      {
        key: "cacheInjection",
        label: "Cache injection",
        help: "Whether a copy leaves its data in the cache. It helps if the data is read at once.",
        ...choice("auto", "always", "never"),
      },
      {
        key: "engine",
        label: "Engine",
        help: "What copies. Where that engine is missing, the CPU does.",
        ...choice("auto", "cpu", "dsa", "gpu"),
      },
      {
        key: "copyThreads",
        label: "Copy threads",
        help: "CPU threads that share one copy.",
        fallback: "auto",
        control: slider(["1", "2", "3", "4", "6", "8", "12", "16", "32", "64"], Number),
        read: readCount(64),
      },
    ],
  },
  {
    title: "Waiting",
    hint: "Spinning answers soonest, and blocking frees the core",
    fields: [
      {
        key: "polling.strategy",
        label: "Polling strategy",
        help: "Whether to spin, block, or do one after the other.",
        ...choice("auto", "hybrid", "spin", "block"),
      },
      {
        key: "polling.spinBudget",
        label: "Spin budget",
        help: "How long a hybrid wait spins before it blocks.",
        fallback: "auto",
        control: slider(
          ["1us", "2us", "5us", "10us", "20us", "50us", "100us", "200us", "500us", "1ms", "2ms", "5ms", "10ms"],
          parseDuration,
        ),
        read: readSpinBudget,
      },
      {
        key: "polling.deferFraction",
        label: "Defer fraction",
        help: "The share of a copy's predicted time that is slept.",
        fallback: "auto",
        control: slider(
          Array.from({ length: 21 }, (_, step) => `${step * 5}%`),
          parseFraction,
        ),
        read: readFraction,
      },
    ],
  },
  {
    title: "Sending",
    hint: "How calls travel",
    fields: [
      { key: "mode", label: "Mode", help: "How map sends its calls.", ...choice("auto", "sync", "async", "pipelined") },
      {
        key: "pipelineDepth",
        label: "Pipeline depth",
        help: "Calls left unanswered in pipelined mode.",
        fallback: "auto",
        control: slider(powersOfTwo(0, 10).map(String), Number),
        read: readCount(1024),
      },
      {
        key: "delivery",
        label: "Delivery",
        help: "Isolated gives the receiver a snapshot, for one more copy. Auto isolates across namespaces.",
        ...choice("auto", "shared", "isolated"),
      },
      {
        key: "remote",
        label: "Other nodes",
        help: "Whether a call may leave the node if no replica is on it.",
        ...choice("fallback", "never"),
      },
    ],
  },
  {
    title: "Memory",
    hint: "Changes apply to new segments",
    fields: [
      {
        key: "memory.quota",
        label: "Quota",
        help: "The most that each of a pod's accounts may hold.",
        fallback: "2Gi",
        control: slider(powersOfTwo(24, 36).map(quantity), parseSize),
        read: readSize("2Mi", "64Ti"),
      },
      {
        key: "memory.placement",
        label: "Placement",
        help: "The sender's NUMA node, the receiver's, or high-bandwidth memory.",
        ...choice("local", "receiver", "hbm"),
      },
    ],
  },
  {
    title: "Tuner",
    hint: "It changes only what is left at auto",
    fields: [
      {
        key: "autotune.mode",
        label: "Tuner mode",
        help: "Whether findings are only shown, tried on live calls and kept, or not sought.",
        ...choice("recommend", "apply", "off"),
      },
      {
        key: "autotune.objective",
        label: "Objective",
        help: "What the tuner improves.",
        ...choice("latency", "throughput", "cpu"),
      },
    ],
  },
  {
    title: "Scope and access",
    hint: "Whom the policy governs, and who may call them",
    fields: [
      {
        key: "selector",
        label: "Pod selector",
        help: "Labels, as kubectl takes them; {} is every pod in the namespace.",
        fallback: "",
        control: { kind: "text", placeholder: "The workload of the same name" },
        read: readSelector,
        show: (value) => showSelector(value as NonNullable<PolicySpec["selector"]>),
      },
      {
        key: "allow",
        label: "Allowed callers",
        help: "From other namespaces. Removing one closes its channels at once.",
        fallback: "",
        control: { kind: "callers" },
        read: readCallers,
        show: (value) => showCallers(value as NonNullable<PolicySpec["allow"]>),
      },
    ],
  },
];

export const FIELDS = SECTIONS.flatMap((section) => section.fields);

export const labelOf = (key: string) => FIELDS.find((field) => field.key === key)?.label ?? key;

export const placeOf = (key: string) => FIELDS.findIndex((field) => field.key === key);
