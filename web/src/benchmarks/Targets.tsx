import type { BenchmarkClaim, BenchmarkVerdict } from "../api/types";
import { Badge, Card } from "../components/Layout";
import { Table } from "../components/Table";
import { count } from "../lib/format";

export function Targets({ verdicts }: { verdicts: BenchmarkVerdict[] }) {
  const judged = verdicts.filter(({ met }) => met !== undefined);
  const lacking = verdicts.length - judged.length;
  return (
    <Card
      title="Targets"
      hint={`Each is a ratio within this run${lacking ? `; ${lacking} more need cells that it lacks` : ""}`}
      flush
    >
      <Table
        label="Targets"
        rows={judged}
        empty="None could be judged."
        rowKey={({ workload, target }) => `${workload} ${target}`}
        columns={[
          { title: "Workload", cell: ({ workload }) => workload },
          { title: "Target", cell: ({ target }) => <span className="prose">{target}</span> },
          { title: "Must be", cell: ({ bound }) => bound },
          { title: "Measured", numeric: true, cell: ({ figure }) => count(figure?.value) },
          {
            title: "95% interval",
            numeric: true,
            cell: ({ figure }) => (figure?.low === undefined ? "–" : `${count(figure.low)} to ${count(figure.high)}`),
          },
          {
            title: "Outcome",
            cell: ({ met }) => <Badge tone={met ? "good" : "bad"}>{met ? "Met" : "Missed"}</Badge>,
          },
        ]}
      />
    </Card>
  );
}

export function Claims({ claims }: { claims: BenchmarkClaim[] }) {
  return (
    <Card title="Beside Rocket's claims" hint="From cells that DSA hardware copied for" flush>
      <Table
        label="Rocket's claims"
        rows={claims}
        rowKey={({ name, claimed }) => `${name} ${claimed}`}
        columns={[
          { title: "Gain", cell: ({ name }) => name },
          { title: "Measured in", cell: ({ source }) => <span className="prose">{source}</span> },
          { title: "Rocket", numeric: true, cell: ({ claimed, unit }) => count(claimed) + unit },
          {
            title: "This run",
            numeric: true,
            cell: ({ measured, unit }) => (measured === undefined ? "–" : <b>{count(measured) + unit}</b>),
          },
        ]}
      />
    </Card>
  );
}
