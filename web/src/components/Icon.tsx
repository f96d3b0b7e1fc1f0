const PATHS = {
  map: "M2.5 9.5h5v5h-5zM16.5 3.5h5v5h-5zM16.5 15.5h5v5h-5zM7.5 12c5 0 4-6 9-6M7.5 12c5 0 4 6 9 6",
  workload: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  node: "M3.5 4.5h17v6h-17zM3.5 13.5h17v6h-17zM7 7.5h.01M7 16.5h.01",
  policy: "M4 7h8M16 7h4M4 17h4M12 17h8M12 7a2 2 0 104 0 2 2 0 10-4 0M8 17a2 2 0 104 0 2 2 0 10-4 0",
  tuner: "M11 4l1.9 5.6 5.6 1.9-5.6 1.9L11 19l-1.9-5.6-5.6-1.9 5.6-1.9zM19 3v4M17 5h4",
  bars: "M4 3.5v17M4 6.5h7v4H4M4 13.5h16v4H4",
  search: "M4 11a7 7 0 1014 0 7 7 0 10-14 0M16 16l4.5 4.5",
  light:
    "M8 12a4 4 0 108 0 4 4 0 10-8 0M12 3v1.5M12 19.5V21M3 12h1.5M19.5 12H21M5.6 5.6l1.1 1.1M17.3 17.3l1.1 1.1M5.6 18.4l1.1-1.1M17.3 6.7l1.1-1.1",
  dark: "M20 14.5A8.5 8.5 0 019.5 4 8.5 8.5 0 1020 14.5z",
  system: "M3.5 5h17v11h-17zM9 20h6M12 16v4",
  warning: "M12 4l9 16H3zM12 10v4.5M12 17.2v.01",
  info: "M3 12a9 9 0 1018 0 9 9 0 10-18 0M12 11v5M12 8v.01",
  check: "M5 12.5l4.5 4.5L19 7.5",
  lock: "M5.5 11h13v9h-13zM8.5 11V8a3.5 3.5 0 017 0v3",
  close: "M6 6l12 12M18 6L6 18",
  plus: "M12 5v14M5 12h14",
  undo: "M8 5L4 9l4 4M4 9h10a5.5 5.5 0 010 11h-3",
  right: "M5 12h14M13.5 6.5L19 12l-5.5 5.5",
  up: "M7 14l5-5 5 5",
  down: "M7 10l5 5 5-5",
  pause: "M9 6v12M15 6v12",
  play: "M8 5.5v13l10.5-6.5z",
  keyboard: "M3 6.5h18v11H3zM7 10.5h.01M10.3 10.5h.01M13.7 10.5h.01M17 10.5h.01M8 14h8",
  user: "M8.5 8a3.5 3.5 0 107 0 3.5 3.5 0 10-7 0M5 20a7 6 0 0114 0",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
