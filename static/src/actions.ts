/** One press does one thing, however often it is repeated and however slow the network is. */

import { useRef, useState } from "preact/hooks";

import { SIGNED_OUT } from "./api";
import { useWindowEvent } from "./hooks";

const UNREACHABLE = /The server cannot be reached\..*/;
const BACK = "The connection was lost, and is back. If your last action had no effect, repeat it.";
const SIGNED_IN = "You were signed out, so your last action had no effect. Repeat it.";

/** An error's advice, once the server and the session are back. */
const afterReturn = (error?: string) =>
  error?.replace(UNREACHABLE, BACK).replace(SIGNED_OUT, SIGNED_IN);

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
  useWindowEvent("reconnected", () => setError(afterReturn));
  return { run, error, busy, clearError: () => setError(undefined) };
}

/** A page that is still here by then was kept, as by the browser's Stop button. */
const STAYED_MS = 30_000;

/** Takes no input while the next page loads, as it would be lost. Resolves if this page stays. */
function lockUntilGone(): Promise<void> {
  const lock = (locked: boolean) => {
    document.body.inert = locked;
    document.body.style.opacity = locked ? "0.6" : "";
  };
  lock(true);
  const listening = new AbortController();
  const options = { signal: listening.signal };
  return new Promise<void>((stayed) => {
    setTimeout(stayed, STAYED_MS);
    addEventListener("pageshow", () => stayed(), options);
    addEventListener("keydown", ({ key }) => key === "Escape" && stayed(), options);
    // The browser does not tell what the user answered to its warning.
    const afterWarning = (event: Event) => setTimeout(() => event.defaultPrevented && stayed());
    addEventListener("beforeunload", afterWarning, options);
  }).then(() => {
    listening.abort();
    lock(false);
  });
}

/** Opens another page. The action that returns this stays busy until the page is gone. */
export function leave(url: string): Promise<void> {
  const stayed = lockUntilGone();
  location.assign(url);
  return stayed;
}

const CONTROLS = "button, input, select, label, a[href], summary";
const BUTTONS = "button, input[type=submit]";
/** What each key presses, and what of that it must not press twice. Enter submits from a field. */
const KEYS: Record<string, { presses: string; once: string } | undefined> = {
  Enter: { presses: CONTROLS, once: "button, input" },
  " ": { presses: `${BUTTONS}, summary, [type=checkbox], [type=radio]`, once: BUTTONS },
};
/** The usual limit of a double click. */
const DOUBLE_PRESS_MS = 500;

function controlOf({ target }: Event): Element | null {
  const control = target instanceof Element ? target.closest(CONTROLS) : null;
  return control instanceof HTMLLabelElement ? control.control : control;
}

const actsOnce = (control: Element, kinds: string) =>
  control.matches(kinds) && !control.hasAttribute("data-repeats");

function ignore(event: Event) {
  event.preventDefault();
  event.stopPropagation();
}

/**
 * A quick server has answered before the second half of a double click or a double key press, and
 * another control has come under the pointer or into focus. So the second half reaches only the
 * control that the first one hit, and a button only if it steps, as Undo does: `data-repeats`.
 */
export function ignoreSecondClicks() {
  guardPointer();
  guardKeyboard();
  guardServerForms();
}

/** A second sending drops the first one's answer, and with it the session of a new password. */
function guardServerForms() {
  addEventListener("submit", (event) => {
    if (event.defaultPrevented || (event.target as Element).getAttribute("method") !== "post")
      return;
    if (document.body.inert) event.preventDefault();
    else void lockUntilGone();
  });
}

function guardPointer() {
  let first: Element | null = null;
  const onDown = (event: MouseEvent) => {
    const control = controlOf(event);
    if (event.detail < 2) first = control;
    // A select opens before the click.
    else if (control && control !== first) event.preventDefault();
  };
  const onClick = (event: MouseEvent) => {
    const control = controlOf(event);
    if (event.detail < 2 || !control) return;
    if (control !== first || actsOnce(control, BUTTONS)) ignore(event);
  };
  addEventListener("mousedown", onDown, { capture: true });
  addEventListener("click", onClick, { capture: true });
}

function guardKeyboard() {
  let first: Element | null = null;
  let last: KeyboardEvent | undefined;
  const onKey = (event: KeyboardEvent) => {
    const isQuick = last?.key === event.key && event.timeStamp - last.timeStamp < DOUBLE_PRESS_MS;
    last = event;
    const [control, key] = [controlOf(event), KEYS[event.key]];
    if (!isQuick && !event.repeat) first = control;
    else if (key && control?.matches(key.presses)) {
      if (control !== first || actsOnce(control, key.once)) ignore(event);
    }
  };
  addEventListener("keydown", onKey, { capture: true });
  // Whoever typed or pointed in between means the next press.
  for (const type of ["input", "pointerdown"]) {
    addEventListener(type, () => (last = undefined), { capture: true });
  }
}
