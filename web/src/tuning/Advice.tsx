import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { Link } from "react-router";
import { adopt, applyRecommendation, queryClient } from "../api/queries";
import type { Recommendation } from "../api/types";
import { Badge, Notice } from "../components/Layout";
import { useToast } from "../components/Toasts";
import { prose } from "../components/prose";
import { percent } from "../lib/format";
import { fullName } from "../lib/refs";
import { useLinks } from "../lib/view";
import { Diff } from "../policy/Diff";
import { focusPage } from "../shell/focus";
import { EvidenceFacts } from "./Evidence";

/** A recommendation with its evidence, and the button that writes it into the policy. */
export function Advice({ recommendation, heading }: { recommendation: Recommendation; heading?: ReactNode }) {
  const { workload, policy, objective, evidence, changes, reason, canApply, policyWorkloads } = recommendation;
  const links = useLinks();
  const toast = useToast();
  const apply = useMutation({
    mutationFn: () => applyRecommendation(recommendation),
    onSuccess: async (saved) => {
      toast(
        <>
          Applied to {fullName(policy)}.{" "}
          <Link to={links.policy(policy)} onClick={() => toast(null)}>
            Review or revert
          </Link>
        </>,
      );
      focusPage();
      await adopt(saved);
    },
    onError: () => queryClient.invalidateQueries(),
  });
  const possible = canApply && (apply.isIdle || apply.isError);
  return (
    <article className="advice" aria-label={`Recommendation for ${fullName(workload)}`}>
      <div className="gain">
        <b>{evidence.gain === undefined ? "–" : percent(Math.abs(evidence.gain))}</b>
        <span className="hint">
          {(evidence.gain ?? 0) < 0 ? "worse" : "better"} {objective === "cpu" ? "CPU use" : objective}
        </span>
        {evidence.source === "trial" ? <Badge tone="good">Measured</Badge> : <Badge>Predicted</Badge>}
      </div>
      <div className="stack tight">
        {heading}
        <p>{prose(reason)}</p>
        <Diff changes={changes} />
        <EvidenceFacts evidence={evidence} />
        {apply.error && <Notice tone="bad">{prose(apply.error.message)}</Notice>}
      </div>
      <div className="advice-action">
        <button type="button" className="primary" aria-disabled={!possible} onClick={() => possible && apply.mutate()}>
          {apply.isPending ? "Applying…" : apply.isSuccess ? "Applied" : "Apply"}
        </button>
        <span className="hint">
          {canApply ? "Writes " : "You may not change "}
          <Link to={links.policy(policy)}>the policy</Link>
          {policyWorkloads > 1 && <b className="warn">, which governs {policyWorkloads} workloads</b>}
        </span>
      </div>
    </article>
  );
}
