import { Badge, type Tone } from "../components/Layout";

const TONES: Partial<Record<string, Tone>> = {
  Trying: "accent",
  Recommending: "accent",
  Converged: "good",
  Kept: "good",
  RolledBack: "warn",
  Withdrawn: "warn",
};

/** A state or an outcome of the tuner, such as NotEnoughData, in words. */
export function TunerState({ state }: { state: string | undefined }) {
  if (!state) return <span className="muted">–</span>;
  return <Badge tone={TONES[state]}>{state.replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`)}</Badge>;
}
