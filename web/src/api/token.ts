import { stored } from "../lib/storage";

// A link's token is good only for the program that printed it, so other tabs may have it. A pasted one
// may be a cluster credential, and goes with its tab.
const linked = stored("token");
const pasted = stored("pasted-token", "sessionStorage");

export const token = () => pasted.get() ?? linked.get();

/** Takes `#token=...` out of the address, and says whether it was there. */
export function takeTokenFromAddress(): boolean {
  const secret = /^#token=([!-~]+)$/.exec(location.hash)?.[1];
  if (!secret) return false;
  pasted.set(null);
  linked.set(secret);
  history.replaceState(null, "", "#/");
  return true;
}

/** Takes a token, or the whole link that holds one. */
export function signIn(text: string) {
  pasted.set(text.trim().replace(/^.*#token=|^Bearer /, ""));
}

export function signOut() {
  linked.set(null);
  pasted.set(null);
}
