import { useQuery } from "@tanstack/react-query";
import { useEffect, useRef, useState } from "react";
import { Outlet, useLocation } from "react-router";
import { reasonOf } from "../api/client";
import { PausedContext, SessionContext, sessionQuery } from "../api/queries";
import { useFailure } from "../api/useFailure";
import { Failure } from "../components/Loaded";
import { Toasts } from "../components/Toasts";
import { focusPage } from "./focus";
import logo from "./logo.svg";
import { Sidebar } from "./Sidebar";
import { SignIn } from "./SignIn";

export function Shell() {
  const query = useQuery(sessionQuery);
  const { data: session, refetch } = query;
  const error = useFailure(query);
  const [paused, setPaused] = useState(false);
  const { pathname } = useLocation();
  const lastPathname = useRef(pathname);
  useEffect(() => {
    if (lastPathname.current === pathname) return;
    lastPathname.current = pathname;
    scrollTo(0, 0);
    focusPage();
  }, [pathname]);

  if (error && reasonOf(error) === "Unauthorized") return <SignIn message={error.message} />;
  if (!session) {
    return (
      <main className="alone">
        {error ? (
          <Failure
            error={error}
            action={
              <button type="button" onClick={() => void refetch()}>
                Try again
              </button>
            }
          />
        ) : (
          <img className="splash" src={logo} alt="Loading" width={48} height={48} />
        )}
      </main>
    );
  }
  return (
    <SessionContext value={session}>
      <PausedContext value={paused}>
        <Toasts>
          <button type="button" className="skip" onClick={focusPage}>
            Skip to the content
          </button>
          <div className="shell">
            <Sidebar onPause={setPaused} />
            <main tabIndex={-1}>
              {/* A page must not show, or save, what belongs to the one before it. */}
              <Outlet key={pathname} />
            </main>
          </div>
        </Toasts>
      </PausedContext>
    </SessionContext>
  );
}
