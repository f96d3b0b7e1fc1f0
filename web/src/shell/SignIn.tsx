import { useState } from "react";
import { queryClient } from "../api/queries";
import { signIn, token } from "../api/token";
import { Notice } from "../components/Layout";
import { prose } from "../components/prose";
import logo from "./logo.svg";

export function SignIn({ message }: { message: string }) {
  const [text, setText] = useState("");
  return (
    <main className="alone">
      <title>Sign in · memlane</title>
      <form
        className="card sign-in stack"
        onSubmit={(event) => {
          event.preventDefault();
          signIn(text);
          // Nothing that the last viewer saw may reach the next.
          void queryClient.resetQueries();
        }}
      >
        <img src={logo} alt="" width={40} height={40} />
        <h1>Sign in to memlane</h1>
        {token() ? <Notice tone="bad">{prose(message)}</Notice> : <p className="muted">{prose(message)}</p>}
        <label className="stack tight">
          Token, or the link that holds it
          <input
            type="password"
            required
            pattern="\s*(Bearer )?[!-~]+\s*"
            title="A token has no spaces."
            autoComplete="off"
            autoFocus
            value={text}
            onChange={(event) => setText(event.target.value)}
          />
        </label>
        <button type="submit" className="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
