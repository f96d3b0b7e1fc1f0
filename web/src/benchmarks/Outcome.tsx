import type { BenchmarkSummary } from "../api/types";
import { Badge } from "../components/Layout";
import { plural } from "../lib/format";

export function Outcome({ run }: { run: BenchmarkSummary }) {
  const judged = run.metTargets + run.missedTargets;
  return (
    <span className="row">
      {run.failedCells > 0 && <Badge tone="bad">{plural(run.failedCells, "cell")} failed</Badge>}
      {judged > 0 ? (
        <Badge tone={run.missedTargets > 0 ? "warn" : "good"}>
          {run.metTargets} of {plural(judged, "target")} met
        </Badge>
      ) : (
        <Badge>No target judged</Badge>
      )}
    </span>
  );
}
