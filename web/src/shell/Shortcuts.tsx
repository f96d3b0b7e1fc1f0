import { useEffect, useEffectEvent, useRef, useState } from "react";
import { useNavigate } from "react-router";
import { Dialog } from "../components/Dialog";
import { Icon } from "../components/Icon";
import { stored } from "../lib/storage";
import { useLinks } from "../lib/view";
import { useSections } from "./sections";

const turnedOff = stored("shortcuts-off");

/** The keyboard's shortcuts, and the button that lists them. */
export function Shortcuts() {
  const [listing, setListing] = useState(false);
  const [enabled, setEnabled] = useState(!turnedOff.get());
  const previousKey = useRef("");
  const sections = useSections();
  const navigate = useNavigate();
  const { to } = useLinks();

  const onKeyDown = useEffectEvent((event: KeyboardEvent) => {
    const typing =
      event.target instanceof Element && event.target.matches("input[type=text], input[type=search], select");
    if (!enabled || typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]"))
      return;
    const section = previousKey.current === "g" && sections.find(({ key }) => key === event.key);
    previousKey.current = event.key;
    if (section) void navigate(to(section.path));
    else if (event.key === "?") setListing(true);
    else if (event.key === "/") document.querySelector<HTMLElement>("input[type=search]")?.focus();
    else return;
    event.preventDefault();
  });
  useEffect(() => {
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);

  const shortcuts: [string, string[]][] = [
    ...sections.map(({ label, key }): [string, string[]] => [label, ["g", key]]),
    ["Search", ["/"]],
    ["Read a chart that has the focus", ["←", "→", "Home", "End"]],
    ["This list", ["?"]],
  ];
  return (
    <>
      <button
        type="button"
        className="ghost square"
        aria-label="Keyboard shortcuts"
        title="Keyboard shortcuts"
        onClick={() => setListing(true)}
      >
        <Icon name="keyboard" />
      </button>
      {listing && (
        <Dialog title="Keyboard shortcuts" onClose={() => setListing(false)}>
          <dl className="shortcuts">
            {shortcuts.map(([label, keys]) => (
              <div key={label} className="row spread">
                <dt>{label}</dt>
                <dd className="row">
                  {keys.map((key) => (
                    <kbd key={key}>{key}</kbd>
                  ))}
                </dd>
              </div>
            ))}
          </dl>
          <label className="row">
            <input
              type="checkbox"
              checked={enabled}
              onChange={() => {
                turnedOff.set(enabled ? "true" : null);
                setEnabled(!enabled);
              }}
            />
            Use the single-key shortcuts
          </label>
        </Dialog>
      )}
    </>
  );
}
