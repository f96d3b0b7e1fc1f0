import { Link } from "react-router";
import { useBenchmark } from "../api/queries";
import type { Benchmark } from "../api/types";
import { Headlines } from "../benchmarks/Headlines";
import { Outcome } from "../benchmarks/Outcome";
import { Claims, Targets } from "../benchmarks/Targets";
import { WorkloadCard } from "../benchmarks/WorkloadCard";
import { Card, Notice, PageHeader } from "../components/Layout";
import { Loaded } from "../components/Loaded";
import { prose } from "../components/prose";
import { bytes, moment, plural, seconds } from "../lib/format";
import { fullName } from "../lib/refs";
import { useLinks, useRouteRef } from "../lib/view";

export function BenchmarkPage() {
  const ref = useRouteRef();
  const query = useBenchmark(ref);
  const { to } = useLinks();
  const run = query.data;
  return (
    <>
      <PageHeader
        title={ref.name}
        above={
          <>
            <Link to={to("benchmarks")}>Benchmarks</Link> / {ref.namespace}
          </>
        }
        below={
          run && (
            <>
              <Outcome run={run} />
              <span>On {run.node}</span>
              <span>Scale {run.scale}</span>
              <span>Ended {moment(run.ended)}</span>
            </>
          )
        }
      />
      <Loaded query={query} skeleton="table">
        {(run) => <Details key={fullName(run)} run={run} />}
      </Loaded>
    </>
  );
}

function Details({ run }: { run: Benchmark }) {
  const { machine, workloads = [], verdicts, claims, notes = [] } = run.results;
  const seeded = workloads.filter(({ weights }) => weights === "seeded").map(({ name }) => name);
  const modelled = workloads.some(({ cells }) => cells?.some(({ path }) => path?.engine.endsWith("-model")));
  const facts = {
    Processor: machine.processor,
    Size: `${plural(machine.cores, "core")}, ${bytes(machine.memory_bytes)}`,
    Took: seconds(run.results.seconds),
    Image: run.image,
  };
  return (
    <>
      {modelled && (
        <Notice tone="warn">A software model stood in for a device, so these times say nothing of its hardware.</Notice>
      )}
      {run.scale !== "1" && (
        <Notice tone="accent">Payloads are at scale {run.scale} of the paper's. Targets are stated for scale 1.</Notice>
      )}
      {seeded.length > 0 && (
        <Notice tone="warn">Seeded weights stood in for the pretrained ones in {seeded.join(", ")}.</Notice>
      )}
      <Headlines workloads={workloads} />
      {claims && <Claims claims={claims} />}
      {workloads.map((workload, index) => (
        <WorkloadCard key={index} workload={workload} />
      ))}
      {verdicts && <Targets verdicts={verdicts} />}
      <Card title="About this run">
        <div className="stack tight about">
          <dl className="facts">
            {Object.entries(facts).map(([name, value]) => (
              <div key={name}>
                <dt>{name}</dt>
                <dd>{value}</dd>
              </div>
            ))}
          </dl>
          {notes.map((note, index) => (
            <p key={index}>{prose(note)}</p>
          ))}
          <p className="hint">
            Transport time is a call's time minus its handler's, for calls made one at a time. p50 and p99 are those of
            a whole request. ± is the longer side of a 95% confidence interval.
          </p>
          <p className="hint">
            For a report to pass on, with the time by stage:{" "}
            <code>
              memlane bench report benchmarkrun/{run.name} -n {run.namespace} --html report.html
            </code>
          </p>
        </div>
      </Card>
    </>
  );
}
