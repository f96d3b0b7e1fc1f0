import type { ReactNode } from "react";
import { useFilter, useParam } from "../lib/view";
import { Empty } from "./Layout";

export function usePage(limit = 50) {
  const [text, setText] = useParam("page");
  const number = /^[1-9]\d{0,5}$/.test(text) ? Number(text) : 1;
  return {
    number,
    range: { limit, offset: (number - 1) * limit },
    go: (next: number) => setText(next > 1 ? String(next) : ""),
  };
}

interface Props {
  page: ReturnType<typeof usePage>;
  list: { items: unknown[]; total: number };
  /** What to say when there is nothing at all. */
  empty: ReactNode;
  children: ReactNode;
}

/** One page of a list, with the way to the others. */
export function Paged({ page, list, empty, children }: Props) {
  const { q } = useFilter();
  if (list.total === 0) return <div className="card">{q ? <NoMatch /> : empty}</div>;
  if (list.items.length === 0) {
    return (
      <div className="card">
        <Empty
          icon="search"
          title="The list ends before this page"
          action={
            <button type="button" onClick={() => page.go(1)}>
              First page
            </button>
          }
        />
      </div>
    );
  }
  const { offset, limit } = page.range;
  const [first, last, total] = [offset + 1, offset + list.items.length, list.total].map((n) => n.toLocaleString("en"));
  // A disabled button would drop the focus.
  const step = (label: string, by: number, possible: boolean) => (
    <button type="button" aria-disabled={!possible} onClick={() => possible && page.go(page.number + by)}>
      {label}
    </button>
  );
  return (
    <>
      {children}
      {list.total > limit && (
        <nav className="row pager" aria-label="Pages">
          <span className="hint" role="status">
            {first}–{last} of {total}
          </span>
          {step("Previous", -1, page.number > 1)}
          {step("Next", 1, offset + limit < list.total)}
        </nav>
      )}
    </>
  );
}

export function NoMatch() {
  const [q, setQ] = useParam("q");
  return (
    <Empty
      icon="search"
      title={`No name contains “${q}”`}
      action={
        <button type="button" onClick={() => setQ("")}>
          Clear the search
        </button>
      }
    />
  );
}
