/** One press does one thing, however often it is repeated and however slow the network is. */

import { useRef, useState } from "preact/hooks";

/** Runs what a button does, one run at a time, and keeps its error for showing beside it. */
export function useAction() {
  const [error, setError] = useState<string>();
  const [busy, setBusy] = useState(false);
  // State changes only with the next drawing, and a second press can come before that.
  const running = useRef(false);
  const run = (work: () => Promise<unknown>) => {
    if (running.current) return;
    running.current = true;
    setError(undefined);
    setBusy(true);
    work()
      .catch((failure: Error) => setError(failure.message))
      .finally(() => {
        running.current = false;
        setBusy(false);
      });
  };
  return { run, error, busy, clearError: () => setError(undefined) };
}

/** A page that is still here by then was kept, as by the browser's Stop button. */
const STAYED_MS = 30_000;

/** Opens another page. The action that returns this stays busy until the page is gone. */
export function leave(url: string): Promise<void> {
  location.assign(url);
  return new Promise((resolve) => setTimeout(resolve, STAYED_MS));
}

/**
 * A quick server has answered before the second click of a double click, and the list has moved
 * another row's button under the pointer. Buttons that step, such as Undo, carry `data-repeats`.
 */
export function ignoreSecondClicks() {
  const guard = (event: MouseEvent) => {
    const button = (event.target as Element).closest("button, input[type=submit]");
    if (event.detail > 1 && button && !button.hasAttribute("data-repeats")) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  addEventListener("click", guard, { capture: true });
}
