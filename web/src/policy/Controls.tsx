import { useId, useRef, useState } from "react";
import type { Setting } from "../api/types";
import { Icon } from "../components/Icon";
import { Segmented } from "../components/Segmented";
import { SOURCES } from "../tuning/settings";
import { check } from "./draft";
import type { Control, Field } from "./fields";
import { splitCallers } from "./lists";

interface ControlProps {
  field: Field;
  text: string;
  onChange: (text: string) => void;
  describedBy: string;
  invalid: boolean;
}

interface RowProps {
  field: Field;
  text: string;
  changed: boolean;
  problem?: string;
  inForce?: Setting;
  onChange: (text: string | undefined) => void;
}

export function FieldRow({ field, text, changed, problem, inForce, onChange }: RowProps) {
  const id = useId();
  const row = useRef<HTMLDivElement>(null);
  const { control } = field;
  const props = { field, text, onChange, describedBy: `${id}-help ${id}-problem`, invalid: problem !== undefined };
  function reset() {
    onChange(undefined);
    row.current?.querySelector("input")?.focus();
  }
  return (
    <div ref={row} className={changed ? "field changed" : "field"} data-key={field.key}>
      <div>
        <div className="field-label">
          {field.label} <code>{field.key}</code>
        </div>
        <p className="hint" id={`${id}-help`}>
          {field.help}
        </p>
      </div>
      <div className="field-control">
        {control.kind === "choice" && (
          <Segmented
            label={field.label}
            options={control.options}
            value={text}
            onChange={onChange}
            describedBy={props.describedBy}
          />
        )}
        {control.kind === "slider" && <Slider {...props} control={control} inForce={inForce?.value} />}
        {control.kind === "text" && <TextInput {...props} placeholder={control.placeholder} />}
        {control.kind === "callers" && <Callers {...props} />}
        <p className="problem" id={`${id}-problem`} aria-live="polite">
          {problem}
        </p>
        {inForce && inForce.value !== "auto" && (
          <p className="hint">
            In force: <b>{inForce.value}</b>, {SOURCES[inForce.source].phrase}
          </p>
        )}
      </div>
      {changed && (
        <button
          type="button"
          className="ghost square"
          aria-label={`Reset ${field.label}`}
          title="Back to the saved value"
          onClick={reset}
        >
          <Icon name="undo" />
        </button>
      )}
    </div>
  );
}

function TextInput({
  field,
  text,
  onChange,
  describedBy,
  invalid,
  placeholder,
}: ControlProps & { placeholder: string }) {
  return (
    <input
      type="text"
      aria-label={field.label}
      aria-describedby={describedBy}
      aria-invalid={invalid}
      autoComplete="off"
      spellCheck={false}
      placeholder={placeholder}
      value={text}
      onChange={(event) => onChange(event.target.value)}
    />
  );
}

/** The slider has the usual values, and the box beside it takes any. */
function Slider({
  control,
  inForce,
  ...props
}: ControlProps & { control: Control & { kind: "slider" }; inForce?: string }) {
  const { field, text, onChange } = props;
  const { stops, measure } = control;
  const auto = check(field, text).text === "auto";
  const rest = check(field, auto ? (inForce ?? "auto") : text);
  const distances = stops.map((stop, index) =>
    rest.problem || rest.text === "auto"
      ? Math.abs(index - stops.length / 2)
      : Math.abs(measure(stop) - measure(rest.text)),
  );
  const position = distances.indexOf(Math.min(...distances));
  return (
    <div className={auto ? "slider auto" : "slider"}>
      {field.fallback === "auto" && (
        <label className="toggle">
          <input
            type="checkbox"
            aria-label={`${field.label} auto`}
            checked={auto}
            onChange={() => onChange(auto ? (stops[position] ?? "") : "auto")}
          />
          <span>auto</span>
        </label>
      )}
      <input
        type="range"
        aria-label={`${field.label} slider`}
        aria-valuetext={text}
        min={0}
        max={stops.length - 1}
        value={position}
        onChange={(event) => onChange(stops[event.target.valueAsNumber] ?? "")}
      />
      <TextInput {...props} text={text === "auto" ? "" : text} placeholder={field.fallback} />
    </div>
  );
}

function Callers({ field, text, onChange, describedBy, invalid }: ControlProps) {
  const [typed, setTyped] = useState("");
  const input = useRef<HTMLInputElement>(null);
  const callers = [...new Set(splitCallers(text))];
  function add() {
    if (typed.trim()) onChange([...callers, ...splitCallers(typed)].join(", "));
    setTyped("");
  }
  function remove(caller: string) {
    onChange(callers.filter((other) => other !== caller).join(", "));
    input.current?.focus();
  }
  return (
    <>
      <div className="slider">
        <input
          ref={input}
          type="text"
          className="wide"
          aria-label={field.label}
          aria-describedby={describedBy}
          aria-invalid={invalid}
          autoComplete="off"
          spellCheck={false}
          placeholder="namespace or namespace/account"
          value={typed}
          onChange={(event) => setTyped(event.target.value)}
          // What was typed but not added must not be lost at saving.
          onBlur={add}
          onKeyDown={(event) => {
            if (event.key !== "Enter") return;
            event.preventDefault();
            add();
          }}
        />
        <button type="button" onClick={add}>
          <Icon name="plus" />
          Add
        </button>
      </div>
      {callers.length > 0 && (
        <ul className="chips">
          {callers.map((caller) => (
            <li key={caller} className="chip">
              {caller}
              <button
                type="button"
                className="ghost square"
                aria-label={`Remove ${caller}`}
                onClick={() => remove(caller)}
              >
                <Icon name="close" />
              </button>
            </li>
          ))}
        </ul>
      )}
    </>
  );
}
