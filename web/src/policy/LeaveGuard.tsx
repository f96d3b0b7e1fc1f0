import { useEffect } from "react";
import { useBlocker } from "react-router";
import { Dialog } from "../components/Dialog";

/** While it is rendered, leaving the page asks first. */
export function LeaveGuard() {
  const blocker = useBlocker(({ currentLocation, nextLocation }) => currentLocation.pathname !== nextLocation.pathname);
  useEffect(() => {
    const ask = (event: Event) => event.preventDefault();
    addEventListener("beforeunload", ask);
    return () => removeEventListener("beforeunload", ask);
  }, []);
  if (blocker.state !== "blocked") return null;
  return (
    <Dialog
      title="Leave without saving?"
      onClose={() => blocker.reset()}
      footer={
        <>
          <button type="button" onClick={() => blocker.proceed()}>
            Discard and leave
          </button>
          <button type="button" className="primary" onClick={() => blocker.reset()}>
            Keep editing
          </button>
        </>
      }
    >
      <p>Your changes to this policy have not been saved.</p>
    </Dialog>
  );
}
