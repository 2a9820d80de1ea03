import { useEffect, useRef, useState } from "preact/hooks";

import { api, type ApiError } from "../api";
import { useWindowEvent } from "../hooks";
import { SignIn } from "./SignIn";

/** Says when the server or the session is gone, and tells the page once both are back. */
export function Connection() {
  const [lost, setLost] = useState(false);
  const [signedOut, setSignedOut] = useState<ApiError>();
  const interrupted = useRef(false);
  useWindowEvent("unreachable", () => {
    interrupted.current = true;
    setLost(true);
  });
  useWindowEvent("signed-out", (event: CustomEvent<ApiError>) => {
    interrupted.current = true;
    setSignedOut(event.detail);
  });

  const probe = async () => {
    if (document.hidden) return;
    const health = await fetch("/healthz", { cache: "no-store" }).catch(() => undefined);
    if (!health?.ok) return void window.dispatchEvent(new Event("unreachable"));
    setLost(false);
    // A failure comes back as one of the events above.
    if (!(await api("GET", "account/").catch(() => undefined))) return;
    setSignedOut(undefined);
    if (interrupted.current) {
      interrupted.current = false;
      window.dispatchEvent(new Event("reconnected"));
    }
  };
  const pause = lost ? 1000 : signedOut ? 3000 : 10_000;
  useEffect(() => {
    const timer = setInterval(() => void probe(), pause);
    return () => clearInterval(timer);
  }, [pause]);
  // Whoever comes back from another tab may have signed in or out there.
  useWindowEvent("visibilitychange", probe);
  useWindowEvent("focus", probe);

  return (
    <>
      {lost && (
        <p class="connection notice warning" role="status">
          The connection to Stagecut was lost. Reconnecting…
        </p>
      )}
      {signedOut && <SignIn cause={signedOut} onDone={probe} />}
    </>
  );
}
