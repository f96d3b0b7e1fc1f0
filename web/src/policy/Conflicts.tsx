import { Notice } from "../components/Layout";
import { Diff } from "./Diff";
import type { Conflict, Plan } from "./draft";

export type Resolver = (conflict: Conflict, keep: "mine" | "theirs") => void;

/** What someone else saved while this person was editing. */
export function Conflicts({ plan, onResolve }: { plan: Plan; onResolve: Resolver }) {
  return (
    <>
      {plan.conflicts.length > 0 && (
        <Notice tone="warn">
          <strong>Someone else changed what you are editing.</strong> Choose a value for each key.
          {plan.conflicts.map((conflict) => (
            <div key={conflict.key} className="row conflict" role="group" aria-label={`Conflict in ${conflict.key}`}>
              <code>{conflict.key}</code>
              <button type="button" onClick={() => onResolve(conflict, "theirs")}>
                Take theirs: {conflict.theirs || "none"}
              </button>
              <button type="button" onClick={() => onResolve(conflict, "mine")}>
                Keep mine: {conflict.mine || "none"}
              </button>
            </div>
          ))}
        </Notice>
      )}
      {plan.merged.length > 0 && (
        <Notice tone="accent">
          Someone else saved this while you were editing. Saving keeps it.
          <Diff changes={plan.merged} />
        </Notice>
      )}
    </>
  );
}
