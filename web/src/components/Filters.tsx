import { useEffect, useEffectEvent, useState } from "react";
import { useSession } from "../api/queries";
import { useParam, useWindow, WINDOWS } from "../lib/view";
import { Icon } from "./Icon";
import { Segmented } from "./Segmented";

const TYPING_PAUSE_MS = 250;

export function Search({ label }: { label: string }) {
  const [q, setQ] = useParam("q");
  // What has been typed and is not yet in the address.
  const [typed, setTyped] = useState<string>();
  if (typed === q) setTyped(undefined);
  const commit = useEffectEvent(setQ);
  useEffect(() => {
    if (typed === undefined) return;
    const timer = setTimeout(() => commit(typed), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  return (
    <div className="search">
      <Icon name="search" />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        aria-keyshortcuts="/"
        spellCheck={false}
        maxLength={253}
        value={typed ?? q}
        onChange={(event) => setTyped(event.target.value)}
      />
      <kbd aria-hidden="true">/</kbd>
    </div>
  );
}

/** `also` is for namespaces that may have no workload or policy. */
export function NamespacePicker({ also = [] }: { also?: string[] }) {
  const { namespaces, allNamespaces } = useSession();
  const [namespace, setNamespace] = useParam("namespace");
  return (
    <select aria-label="Namespace" value={namespace} onChange={(event) => setNamespace(event.target.value)}>
      <option value="">{allNamespaces ? "All namespaces" : "Your namespaces"}</option>
      {[...new Set([...namespaces, ...also, namespace])].filter(Boolean).map((name) => (
        <option key={name} value={name}>
          {name}
        </option>
      ))}
    </select>
  );
}

export function WindowPicker() {
  const [window, setWindow] = useWindow();
  return <Segmented label="Time window" options={WINDOWS} value={window} onChange={setWindow} />;
}
