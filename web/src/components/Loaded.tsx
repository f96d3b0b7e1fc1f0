import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { reasonOf } from "../api/client";
import type { Freshness } from "../api/types";
import { useFailure } from "../api/useFailure";
import { prose } from "./prose";
import { ago, clock } from "../lib/format";
import { Empty, Notice } from "./Layout";

interface Props<T> {
  query: UseQueryResult<T>;
  /** The shape of the page to come. */
  skeleton: "charts" | "table";
  children: (data: T) => ReactNode;
}

/** Gives every page the same loading, error and stale states. Old data stays, and is marked as old. */
export function Loaded<T extends object>({ query, skeleton, children }: Props<T>) {
  const { data } = query;
  const error = useFailure(query);
  const retry = (
    <button type="button" onClick={() => void query.refetch()}>
      Try again
    </button>
  );
  if (error && (data === undefined || reasonOf(error) !== "Unavailable")) {
    return (
      <div className="card">
        <Failure error={error} action={retry} />
      </div>
    );
  }
  if (data === undefined) return <Skeleton shape={skeleton} />;
  const { freshness } = data as { freshness?: Freshness };
  return (
    <div className="stack" aria-busy={query.isPlaceholderData}>
      {error ? (
        <Notice tone="warn" action={retry}>
          <strong>This is the data of {clock(query.dataUpdatedAt / 1000)}.</strong> {prose(error.message)}
        </Notice>
      ) : (
        freshness?.stale &&
        freshness.newestReport && (
          <Notice tone="warn">
            <strong>Reports have stopped.</strong> The last one came{" "}
            <span aria-live="off">{ago(Date.parse(freshness.now) - Date.parse(freshness.newestReport))}</span>. If
            something should be running here, <code>memlane check</code> finds the cause.
          </Notice>
        )
      )}
      {children(data)}
    </div>
  );
}

export function Failure({ error, action }: { error: Error; action?: ReactNode }) {
  const reason = reasonOf(error);
  const titles: Partial<Record<string, string>> = { Forbidden: "You may not see this", NotFound: "Not found" };
  return (
    <div role="alert">
      <Empty
        icon={reason === "Forbidden" ? "lock" : "warning"}
        title={titles[reason ?? ""] ?? "This could not be loaded"}
        action={action}
      >
        {prose(error.message)}
      </Empty>
    </div>
  );
}

function Skeleton({ shape }: { shape: "charts" | "table" }) {
  const blocks = (length: number, kind: string) =>
    Array.from({ length }, (_, index) => <div key={index} className={`skeleton ${kind}`} />);
  return (
    <div className="stack" role="status" aria-label="Loading">
      {shape === "charts" ? (
        <>
          <div className="stats">{blocks(4, "as-stat")}</div>
          <div className="pair">{blocks(4, "as-chart")}</div>
        </>
      ) : (
        <div className="card skeleton-rows">{blocks(7, "as-row")}</div>
      )}
    </div>
  );
}
