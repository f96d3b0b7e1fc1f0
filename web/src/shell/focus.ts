/** Puts the focus at the start of the page's content, without scrolling. */
export function focusPage() {
  document.querySelector("main")?.focus({ preventScroll: true });
}
