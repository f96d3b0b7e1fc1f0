import type { ReactNode } from "react";
import { Icon } from "./Icon";

export interface Column<Row, Sort extends string = string> {
  title: string;
  cell: (row: Row) => ReactNode;
  numeric?: boolean;
  /** Makes the heading a button that asks for this order. */
  sort?: Sort;
}

interface Props<Row, Sort extends string> {
  label: string;
  columns: Column<Row, Sort>[];
  rows: Row[];
  rowKey: (row: Row) => string;
  /** What to say in place of a table without rows. */
  empty?: ReactNode;
  sort?: Sort;
  onSort?: (sort: Sort) => void;
}

/** Figures are ordered largest first, and names alphabetically. */
export function Table<Row, Sort extends string>({
  label,
  columns,
  rows,
  rowKey,
  empty,
  sort,
  onSort,
}: Props<Row, Sort>) {
  if (rows.length === 0) return <p className="no-rows">{empty}</p>;
  return (
    // It scrolls sideways in a narrow window, which a keyboard can only do if it has the focus.
    <div className="table-scroll" tabIndex={0} role="group" aria-label={label}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, numeric, sort: order }) => {
              const sorted = order !== undefined && order === sort;
              return (
                <th
                  key={title}
                  scope="col"
                  className={numeric ? "numeric" : undefined}
                  aria-sort={sorted ? (numeric ? "descending" : "ascending") : undefined}
                >
                  {order && onSort ? (
                    <button type="button" onClick={() => onSort(order)}>
                      {title}
                      {sorted && <Icon name={numeric ? "down" : "up"} />}
                    </button>
                  ) : (
                    title
                  )}
                </th>
              );
            })}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={rowKey(row)}>
              {columns.map(({ title, numeric, cell }) => (
                <td key={title} className={numeric ? "numeric" : undefined}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
