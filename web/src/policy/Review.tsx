import { useMutation, useQuery } from "@tanstack/react-query";
import { ApiError, reasonOf } from "../api/client";
import { adopt, policyKey, queryClient, savePolicy } from "../api/queries";
import type { Policy } from "../api/types";
import { Dialog } from "../components/Dialog";
import { Notice } from "../components/Layout";
import { prose } from "../components/prose";
import { plural } from "../lib/format";
import { Conflicts, type Resolver } from "./Conflicts";
import { Diff } from "./Diff";
import type { Plan } from "./draft";

interface Props {
  policy: Policy;
  plan: Plan;
  onResolve: Resolver;
  onSaved: () => void;
  onClose: () => void;
}

/** The most workloads that the API lists for a policy. */
const LISTED_WORKLOADS = 100;

/** Shows the diff, has the server check it, and saves it. */
export function Review({ policy, plan, onResolve, onSaved, onClose }: Props) {
  async function put(dryRun: boolean) {
    try {
      return await savePolicy(policy, plan.spec, dryRun);
    } catch (error) {
      if (reasonOf(error) === "Conflict") await queryClient.refetchQueries({ queryKey: policyKey(policy) });
      throw error;
    }
  }
  const settled = plan.conflicts.length === 0 && plan.changes.length > 0;
  const trial = useQuery({
    queryKey: ["policy-check", policy.version, plan.spec],
    queryFn: () => put(true),
    enabled: settled,
    gcTime: 0,
    refetchOnWindowFocus: false,
  });
  const save = useMutation({
    mutationFn: () => put(false),
    onSuccess: async (saved) => {
      await adopt(saved);
      onSaved();
    },
  });

  const error = save.error ?? trial.error;
  const possible = settled && !save.isPending && reasonOf(trial.error) !== "Invalid";
  const governed = policy.workloads.length;
  return (
    <Dialog
      title="Review changes"
      onClose={onClose}
      footer={
        <>
          <span className="hint" role="status">
            {settled && (trial.isFetching ? "Checking…" : trial.isSuccess && "The server accepts this policy.")}
          </span>
          <button type="button" onClick={onClose}>
            Keep editing
          </button>
          <button type="button" className="primary" aria-disabled={!possible} onClick={() => possible && save.mutate()}>
            {save.isPending ? "Saving…" : "Save"}
          </button>
        </>
      }
    >
      {error && <Refusal error={error} />}
      <Conflicts plan={plan} onResolve={onResolve} />
      {plan.changes.length > 0 ? <Diff changes={plan.changes} /> : <p>Nothing is left to save.</p>}
      {governed > 0 && (
        <p className="hint">
          This reaches {governed >= LISTED_WORKLOADS && "at least "}
          {plural(governed, "workload")}, without a restart.
        </p>
      )}
      {policy.managedBy && (
        <Notice tone="warn">
          {policy.managedBy} manages this policy, and may undo the change. Make it at the source too.
        </Notice>
      )}
    </Dialog>
  );
}

function Refusal({ error }: { error: Error }) {
  if (reasonOf(error) === "Conflict") {
    return (
      <Notice tone="warn">
        <strong>Not saved, because someone else saved first.</strong> Your edits are kept. Look them over, and save
        again.
      </Notice>
    );
  }
  const fields = (error instanceof ApiError && error.problem.fields) || [];
  return (
    <Notice tone="bad">
      {fields.length === 0
        ? prose(error.message)
        : fields.map(({ field, message }, index) => (
            <p key={index}>
              <code>{field}</code> {message}
            </p>
          ))}
    </Notice>
  );
}
