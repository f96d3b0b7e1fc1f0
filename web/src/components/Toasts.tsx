import { createContext, type ReactNode, use, useState } from "react";
import { Icon } from "./Icon";
import { Notice } from "./Layout";

const ToastContext = createContext<(message: ReactNode) => void>(() => {});

export const useToast = () => use(ToastContext);

/** Confirms an action until it is dismissed or replaced, so that its link can be reached by keyboard. */
export function Toasts({ children }: { children: ReactNode }) {
  const [message, setMessage] = useState<ReactNode>();
  const dismiss = (
    <button type="button" className="ghost square" aria-label="Dismiss" onClick={() => setMessage(null)}>
      <Icon name="close" />
    </button>
  );
  return (
    <ToastContext value={setMessage}>
      {children}
      <section className="toasts" aria-label="Notifications" aria-live="polite">
        {message && (
          <Notice tone="good" action={dismiss}>
            {message}
          </Notice>
        )}
      </section>
    </ToastContext>
  );
}
