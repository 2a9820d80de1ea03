import { useEffect, useRef, useState } from "preact/hooks";

import type { ApiError } from "../api";
import { useWindowEvent } from "../hooks";

/** Loads again `pause` milliseconds after each answer or failure, unless the tab is hidden. */
export function useLive<T>(load: () => Promise<T>, pause: number) {
  const [state, setState] = useState<{ value?: T; error?: ApiError }>({});
  const own = useRef({ load, ticket: 0, timer: 0 }).current;
  own.load = load;
  const cancel = () => (clearTimeout(own.timer), ++own.ticket);
  const reload = async () => {
    const ticket = cancel();
    const found = await own.load().then(
      (value) => ({ value, error: undefined }),
      (error: ApiError) => ({ error }),
    );
    if (ticket !== own.ticket) return;
    setState((before) => ({ ...before, ...found }));
    if (found.error?.code !== "not_found") own.timer = setTimeout(ifVisible, pause);
  };
  const ifVisible = () => void (document.hidden || reload());
  useEffect(() => (void reload(), cancel), []);
  useWindowEvent("visibilitychange", ifVisible);
  useWindowEvent("reconnected", ifVisible);
  return { ...state, reload };
}
