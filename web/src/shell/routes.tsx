import { Link, type RouteObject, useRouteError } from "react-router";
import { Empty, PageHeader } from "../components/Layout";
import { BenchmarkPage } from "../pages/BenchmarkPage";
import { BenchmarksPage } from "../pages/BenchmarksPage";
import { NodePage } from "../pages/NodePage";
import { NodesPage } from "../pages/NodesPage";
import { OverviewPage } from "../pages/OverviewPage";
import { PoliciesPage } from "../pages/PoliciesPage";
import { PolicyPage } from "../pages/PolicyPage";
import { RecommendationsPage } from "../pages/RecommendationsPage";
import { WorkloadPage } from "../pages/WorkloadPage";
import { WorkloadsPage } from "../pages/WorkloadsPage";
import { Shell } from "./Shell";

function NotFound() {
  return (
    <>
      <PageHeader title="Not found" />
      <div className="card">
        <Empty
          icon="search"
          title="No page has this address"
          action={
            <Link className="button" to="/">
              Go to the overview
            </Link>
          }
        />
      </div>
    </>
  );
}

function Crash() {
  const error = useRouteError();
  return (
    <div role="alert">
      <Empty
        icon="warning"
        title="This page has failed"
        action={
          <button type="button" onClick={() => location.reload()}>
            Reload
          </button>
        }
      >
        {error instanceof Error && `${error.message}. `}If memlane was upgraded, reloading mends it.
      </Empty>
    </div>
  );
}

const pages: RouteObject[] = [
  { index: true, Component: OverviewPage },
  { path: "workloads", Component: WorkloadsPage },
  { path: "workloads/:namespace/:name", Component: WorkloadPage },
  { path: "nodes", Component: NodesPage },
  { path: "nodes/:name", Component: NodePage },
  { path: "policies", Component: PoliciesPage },
  { path: "policies/:namespace/:name", Component: PolicyPage },
  { path: "recommendations", Component: RecommendationsPage },
  { path: "benchmarks", Component: BenchmarksPage },
  { path: "benchmarks/:namespace/:name", Component: BenchmarkPage },
  { path: "*", Component: NotFound },
];

export const routes: RouteObject[] = [
  { Component: Shell, ErrorBoundary: Crash, children: [{ ErrorBoundary: Crash, children: pages }] },
];
