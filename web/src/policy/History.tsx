import type { Policy } from "../api/types";
import { Icon } from "../components/Icon";
import { Card } from "../components/Layout";
import { moment } from "../lib/format";
import { Diff } from "./Diff";
import { differences, type Texts, textsOf } from "./draft";

/** Each save, as its difference from the spec that it replaced. */
export function History({ policy, onRevert }: { policy: Policy; onRevert: (to: Texts) => void }) {
  const current = textsOf(policy.spec);
  const revisions = policy.revisions.map((revision) => ({ ...revision, texts: textsOf(revision.spec) }));
  return (
    <Card title="History" hint="Saves from the dashboard, newest first">
      {revisions.length === 0 && <p className="muted">After a save, you can revert to the earlier settings here.</p>}
      <ol className="events">
        {revisions.map(({ replacedAt, replacedBy, texts }, index) => (
          <li key={revisions.length - index}>
            <div className="row spread">
              <span className="hint">
                {moment(replacedAt)} · {replacedBy}
              </span>
              {policy.canEdit && differences(current, texts).length > 0 && (
                <button
                  type="button"
                  className="small"
                  aria-label={`Revert to before ${moment(replacedAt)}`}
                  onClick={() => onRevert(texts)}
                >
                  <Icon name="undo" />
                  Revert
                </button>
              )}
            </div>
            <Diff changes={differences(texts, revisions[index - 1]?.texts ?? current)} />
          </li>
        ))}
      </ol>
    </Card>
  );
}
