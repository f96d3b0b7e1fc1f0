const memory = new Map<string, string | null>();

/** A value that the browser keeps. Where it refuses to, the value lasts until the page is closed. */
export function stored(name: string, area: "localStorage" | "sessionStorage" = "localStorage") {
  // Dashboards behind different prefixes of one origin must not share a token.
  const key = `memlane:${location.pathname}:${name}`;
  return {
    get(): string | null {
      try {
        return window[area].getItem(key);
      } catch {
        return memory.get(key) ?? null;
      }
    },
    set(value: string | null) {
      try {
        if (value === null) window[area].removeItem(key);
        else window[area].setItem(key, value);
      } catch {
        memory.set(key, value);
      }
    },
  };
}
