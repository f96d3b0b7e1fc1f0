import type { Setting } from "../api/types";
import type { Tone } from "../components/Layout";

export const SOURCES: Record<Setting["source"], { label: string; phrase: string; tone: Tone }> = {
  policy: { label: "Policy", phrase: "by the policy", tone: "accent" },
  tuner: { label: "Tuner", phrase: "by the tuner", tone: "good" },
  default: { label: "Default", phrase: "by default", tone: "neutral" },
};
