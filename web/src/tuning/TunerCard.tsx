import type { Tuning } from "../api/types";
import { Card } from "../components/Layout";
import { prose } from "../components/prose";
import { moment, percent } from "../lib/format";
import { Diff } from "../policy/Diff";
import { EvidenceFacts } from "./Evidence";
import { TunerState } from "./TunerState";

export function TunerCard({ tuning }: { tuning: Tuning | undefined }) {
  if (!tuning)
    return (
      <Card title="Tuner">
        <p className="muted">The tuner has not looked at this workload yet.</p>
      </Card>
    );
  return (
    <Card
      title="Tuner"
      hint={`Mode ${tuning.mode}, for ${tuning.objective}`}
      actions={<TunerState state={tuning.state} />}
    >
      <div className="stack tight">
        <p>{prose(tuning.message)}</p>
        <ol className="events scrolling" aria-label="Decisions" tabIndex={tuning.decisions.length > 0 ? 0 : undefined}>
          {tuning.decisions.map(({ time, outcome, changes, reason, evidence }) => (
            <li key={time + outcome}>
              <div className="row">
                <TunerState state={outcome} />
                {evidence.gain !== undefined && (
                  <b>
                    {percent(Math.abs(evidence.gain))} {evidence.gain < 0 ? "worse" : "better"}
                  </b>
                )}
                <span className="hint">{moment(time)}</span>
              </div>
              <Diff changes={changes} />
              <details>
                <summary>Evidence</summary>
                <p>{prose(reason)}</p>
                <EvidenceFacts evidence={evidence} />
              </details>
            </li>
          ))}
        </ol>
      </div>
    </Card>
  );
}
