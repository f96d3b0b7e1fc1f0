import { type ReactNode, useId } from "react";
import { Icon, type IconName } from "./Icon";

export type Tone = "neutral" | "accent" | "good" | "warn" | "bad";

export function PageHeader(props: { title: string; above?: ReactNode; below?: ReactNode; children?: ReactNode }) {
  return (
    <header className="page-header">
      <title>{`${props.title} · memlane`}</title>
      <div className="page-title">
        {props.above && (
          <nav className="crumbs" aria-label="Breadcrumb">
            {props.above}
          </nav>
        )}
        <h1>{props.title}</h1>
        {props.below && <div className="page-facts">{props.below}</div>}
      </div>
      <div className="row">{props.children}</div>
    </header>
  );
}

export function Card(props: {
  title: string;
  hint?: ReactNode;
  actions?: ReactNode;
  flush?: boolean;
  children: ReactNode;
}) {
  const id = useId();
  return (
    <section className="card" aria-labelledby={id}>
      <div className="card-header">
        <div>
          <h2 id={id}>{props.title}</h2>
          {props.hint && <p className="hint">{props.hint}</p>}
        </div>
        {props.actions}
      </div>
      <div className={props.flush ? "card-body flush" : "card-body"}>{props.children}</div>
    </section>
  );
}

export function Badge({ tone = "neutral", children }: { tone?: Tone; children: ReactNode }) {
  return <span className={`badge ${tone}`}>{children}</span>;
}

const NOTICE_ICONS: Record<Tone, IconName> = {
  neutral: "lock",
  accent: "info",
  good: "check",
  warn: "warning",
  bad: "warning",
};

export function Notice({ tone, action, children }: { tone: Tone; action?: ReactNode; children: ReactNode }) {
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon name={NOTICE_ICONS[tone]} />
      <div className="notice-text">{children}</div>
      {action}
    </div>
  );
}

export function Empty(props: { icon: IconName; title: string; action?: ReactNode; children?: ReactNode }) {
  return (
    <div className="empty">
      <span className="empty-icon">
        <Icon name={props.icon} />
      </span>
      <p className="empty-title">{props.title}</p>
      <p>{props.children}</p>
      {props.action}
    </div>
  );
}

export function Stat(props: { label: string; value: string; note?: ReactNode; children?: ReactNode }) {
  const [number, ...unit] = props.value.split(" ");
  return (
    <div className="card stat" role="group" aria-label={props.label}>
      <span className="stat-label">{props.label}</span>
      <span className="stat-value">
        {number} <small>{unit.join(" ")}</small>
      </span>
      {props.note && <span className="hint">{props.note}</span>}
      {props.children}
    </div>
  );
}

/** A bar that is filled to `share`. The figure must stand beside it as text. */
export function Meter({ share, tone = "accent" }: { share: number; tone?: Tone }) {
  return (
    <span className={`meter ${tone}`} aria-hidden="true">
      <span style={{ width: `${Math.min(100, (share || 0) * 100)}%` }} />
    </span>
  );
}

export function Swatch({ token }: { token: string }) {
  return <span className="swatch" style={{ background: `var(--${token})` }} />;
}
