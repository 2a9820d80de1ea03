import { useEffect, useState } from "preact/hooks";

import { useWindowEvent } from "../hooks";

/** Says when the server cannot be reached, and tells the page once it is back. */
export function Connection() {
  const [lost, setLost] = useState(false);
  useWindowEvent("unreachable", () => setLost(true));
  useEffect(() => {
    const probe = async () => {
      if (document.hidden) return;
      const answer = await fetch("/healthz", { cache: "no-store" }).catch(() => undefined);
      setLost(!answer?.ok);
      if (lost && answer?.ok) window.dispatchEvent(new Event("reconnected"));
    };
    const timer = setInterval(() => void probe(), lost ? 1000 : 10_000);
    return () => clearInterval(timer);
  }, [lost]);
  return lost ? (
    <p class="connection notice warning" role="status">
      The connection to Stagecut was lost. Reconnecting…
    </p>
  ) : null;
}
