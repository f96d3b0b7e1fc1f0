import { type SubmitEvent, useRef, useState } from "react";
import { useSession, useWorkload } from "../api/queries";
import type { Policy } from "../api/types";
import { SizeChart } from "../charts/SizeChart";
import { Card, Notice } from "../components/Layout";
import { useToast } from "../components/Toasts";
import { Name } from "../components/Traffic";
import { prose } from "../components/prose";
import { plural } from "../lib/format";
import { fullName } from "../lib/refs";
import { focusPage } from "../shell/focus";
import { Conflicts, type Resolver } from "./Conflicts";
import { FieldRow } from "./Controls";
import { edit, EMPTY_DRAFT, plan as planOf, resolve, shown } from "./draft";
import { SECTIONS } from "./fields";
import { History } from "./History";
import { LeaveGuard } from "./LeaveGuard";
import { Review } from "./Review";
import { parseSize } from "./values";

export function Editor({ policy }: { policy: Policy }) {
  const { mode } = useSession();
  const toast = useToast();
  const form = useRef<HTMLFormElement>(null);
  const [draft, setDraft] = useState(EMPTY_DRAFT);
  const [reviewing, setReviewing] = useState(false);
  const sample = useWorkload(policy.workloads[0], {}).data;

  const plan = planOf(policy.spec, draft);
  const invalid = Object.keys(plan.problems).length;
  const onResolve: Resolver = (conflict, keep) => setDraft(resolve(draft, conflict, keep));
  const threshold = plan.changes.find(
    ({ key, to }) => key === "offloadThreshold" && to !== "auto" && !plan.problems[key],
  );

  function review(event: SubmitEvent) {
    event.preventDefault();
    if (invalid > 0) form.current?.querySelector<HTMLElement>("[aria-invalid=true]")?.focus();
    else if (plan.changes.length > 0) setReviewing(true);
  }

  function finish() {
    setDraft(EMPTY_DRAFT);
    setReviewing(false);
    // The button that had the focus goes with the draft.
    requestAnimationFrame(focusPage);
  }

  return (
    <>
      {!policy.canEdit && (
        <Notice tone="neutral">
          You may read this policy, but not change it. That takes the role <code>memlane-editor</code> in its namespace.
        </Notice>
      )}
      {policy.conditions
        .filter(
          ({ type, status }) =>
            (type === "Accepted" && status === "False") || (type === "Conflicted" && status === "True"),
        )
        .map(({ type, message }) => (
          <Notice key={type} tone="warn">
            {prose(message)}
          </Notice>
        ))}
      {!reviewing && <Conflicts plan={plan} onResolve={onResolve} />}
      <div className="with-aside">
        <form ref={form} className="stack" aria-label="Policy" noValidate onSubmit={review}>
          {SECTIONS.map(({ title, hint, fields }) => (
            <Card key={title} title={title} hint={hint} flush>
              <fieldset disabled={!policy.canEdit} aria-label={title}>
                {fields
                  // A local sidecar ignores the selector.
                  .filter(({ key }) => key !== "selector" || mode === "cluster")
                  .map((field) => (
                    <FieldRow
                      key={field.key}
                      field={field}
                      text={shown(field, draft, plan.saved)}
                      changed={plan.changes.some(({ key }) => key === field.key)}
                      problem={plan.problems[field.key]}
                      inForce={
                        policy.workloads.length === 1
                          ? sample?.settings.find(({ key }) => key === field.key)
                          : undefined
                      }
                      onChange={(text) => {
                        toast(null);
                        setDraft(edit(draft, plan, { [field.key]: text }));
                      }}
                    />
                  ))}
              </fieldset>
            </Card>
          ))}
          {plan.changes.length > 0 && (
            <div className="save-bar row">
              <span role="status">
                {plural(plan.changes.length, "unsaved change")}
                {invalid > 0 && <span className="bad">, {invalid} invalid</span>}
              </span>
              <button type="button" onClick={finish}>
                Discard
              </button>
              <button type="submit" className="primary">
                Review and save
              </button>
            </div>
          )}
        </form>
        <div className="stack">
          {sample && policy.workloads.length > 0 && (
            <Card
              title="Payload sizes"
              hint={`Of ${sample.name}, against the threshold ${threshold ? "that you entered" : "in force"}`}
            >
              <SizeChart sizes={sample.sizes} threshold={threshold ? parseSize(threshold.to) : sample.thresholdBytes} />
            </Card>
          )}
          <Card title="Governs">
            {policy.workloads.length === 0 && <p className="muted">No workload that is running.</p>}
            <ul className="names">
              {policy.workloads.map((workload) => (
                <li key={fullName(workload)}>
                  <Name of={workload} kind="workload" />
                </li>
              ))}
            </ul>
          </Card>
          <History
            policy={policy}
            onRevert={(texts) => {
              setDraft({ edits: texts, seen: plan.saved });
              setReviewing(true);
            }}
          />
        </div>
      </div>
      {plan.changes.length > 0 && <LeaveGuard />}
      {reviewing && (
        <Review
          policy={policy}
          plan={plan}
          onResolve={onResolve}
          onClose={() => setReviewing(false)}
          onSaved={() => {
            finish();
            toast(`Saved ${fullName(policy)}. Running processes take it up without a restart.`);
          }}
        />
      )}
    </>
  );
}
