import { useSyncExternalStore } from "react";
import { stored } from "./storage";

type ThemeChoice = (typeof THEME_CHOICES)[number];

export const THEME_CHOICES = ["system", "light", "dark"] as const;

const storedChoice = stored("theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const listeners = new Set<() => void>();
let choice = THEME_CHOICES.find((name) => name === storedChoice.get()) ?? "system";

function theme() {
  if (choice !== "system") return choice;
  return systemIsDark.matches ? "dark" : "light";
}

function apply() {
  document.documentElement.dataset.theme = theme();
  for (const listener of listeners) listener();
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function startTheme() {
  systemIsDark.addEventListener("change", apply);
  apply();
}

export function chooseTheme(next: ThemeChoice) {
  choice = next;
  apply();
  storedChoice.set(next);
}

export const useTheme = () => useSyncExternalStore(subscribe, theme);
export const useThemeChoice = () => useSyncExternalStore(subscribe, () => choice);

/** Resolves a token of styles/tokens.css, for a canvas. */
export function color(token: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${token}`).trim();
}
