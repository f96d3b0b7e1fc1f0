import { type ReactNode, useId } from "react";

interface Props<T extends string> {
  label: string;
  options: readonly T[];
  value: string;
  onChange: (value: T) => void;
  render?: (option: T) => ReactNode;
  describedBy?: string;
}

/** Radio buttons in a row, so the arrow keys move between them. */
export function Segmented<T extends string>({ label, options, value, onChange, render, describedBy }: Props<T>) {
  const name = useId();
  return (
    <div className="segmented" role="radiogroup" aria-label={label} aria-describedby={describedBy}>
      {options.map((option) => (
        <label key={option}>
          <input
            type="radio"
            name={name}
            aria-label={option}
            checked={option === value}
            onChange={() => onChange(option)}
          />
          <span>{render?.(option) ?? option}</span>
        </label>
      ))}
    </div>
  );
}
