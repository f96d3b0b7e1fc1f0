import { Card } from "../components/Layout";
import { type ChartSpec, TimeChart } from "./TimeChart";
import type { Timeline } from "./timeline";

export function ChartCard<P>({ chart, timeline }: { chart: ChartSpec<P>; timeline: Timeline<P> }) {
  return (
    <Card title={chart.title} hint={chart.hint}>
      <TimeChart chart={chart} timeline={timeline} />
    </Card>
  );
}
