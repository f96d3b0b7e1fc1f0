import type { NodeSummary } from "../api/types";
import { Badge, Meter } from "./Layout";

export function NodeHealth({ node }: { node: NodeSummary }) {
  if (!node.ready) return <Badge tone="bad">Not ready</Badge>;
  return node.reporting ? <Badge tone="good">Ready</Badge> : <Badge tone="warn">Not reporting</Badge>;
}

export function PoolMeter({ node }: { node: NodeSummary }) {
  const share = node.poolUsedBytes / node.poolLimitBytes;
  return <Meter share={share} tone={share > 0.9 ? "bad" : share > 0.75 ? "warn" : "accent"} />;
}
