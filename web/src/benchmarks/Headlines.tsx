import type { BenchmarkWorkload } from "../api/types";
import { Stat } from "../components/Layout";
import { count, seconds } from "../lib/format";

/** What memlane's defaults give each workload, beside gRPC's. */
export function Headlines({ workloads }: { workloads: BenchmarkWorkload[] }) {
  return (
    <div className="headlines">
      {workloads.map(({ name, cells = [] }, index) => {
        const [ours, grpc] = ["memlane", "grpc"].map((wanted) => cells.find((cell) => cell.name === wanted)?.summary);
        if (!ours) return null;
        const time = ours.transport_seconds.value;
        return (
          <Stat key={index} label={name} value={`${seconds(time)} transport`}>
            {grpc && (
              <>
                <span className="hint">gRPC takes {count(grpc.transport_seconds.value / time)}x as long</span>
                <span className="hint">{count(ours.throughput.value / grpc.throughput.value)}x gRPC's throughput</span>
              </>
            )}
          </Stat>
        );
      })}
    </div>
  );
}
