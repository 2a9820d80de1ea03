import { useCallback, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

/** Loads on mount and whenever `keys` change. A late answer never replaces a newer one. */
export function useLoaded<T>(load: () => Promise<T>, keys: unknown[] = []) {
  const [state, setState] = useState<{ value?: T; error?: string }>({});
  const latest = useRef(0);
  const reload = useCallback(() => {
    const ticket = ++latest.current;
    load().then(
      (value) => ticket === latest.current && setState({ value }),
      (error: Error) =>
        ticket === latest.current && setState(({ value }) => ({ value, error: error.message })),
    );
  }, keys);
  useEffect(reload, [reload]);
  useWindowEvent("reconnected", () => state.error && reload());
  return { ...state, reload };
}

/** Also loads when the tab gets the focus, since another tab may have changed things. */
export function useRefreshed<T>(load: () => Promise<T>, keys: unknown[] = []) {
  const loaded = useLoaded(load, keys);
  useWindowEvent("focus", () => {
    // A row that has gone would take its open dialog along, with what was typed there.
    const dialog = document.querySelector("dialog[open]");
    if (dialog) dialog.addEventListener("close", loaded.reload, { once: true });
    else loaded.reload();
  });
  return loaded;
}

export function useWindowEvent<E extends Event>(type: string, handle: (event: E) => unknown) {
  const latest = useRef(handle);
  latest.current = handle;
  useEffect(() => {
    const listener = (event: Event) => void latest.current(event as E);
    window.addEventListener(type, listener);
    return () => window.removeEventListener(type, listener);
  }, [type]);
}

export function usePolling(poll: () => void, active: boolean) {
  useEffect(() => {
    if (!active) return;
    const timer = setInterval(poll, 1500);
    return () => clearInterval(timer);
  }, [poll, active]);
}

export function useSize<T extends Element>() {
  const ref = useRef<T>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current!;
    const measure = () => setSize({ width: element.clientWidth, height: element.clientHeight });
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return { ref, ...size };
}

/** State that lives in the address, so that a reload or a shared link keeps it. */
export function useQuery(name: string) {
  const [value, setValue] = useState(new URLSearchParams(location.search).get(name) ?? "");
  const change = (next: string) => {
    const url = new URL(location.href);
    if (next) url.searchParams.set(name, next);
    else url.searchParams.delete(name);
    history.replaceState(null, "", url);
    setValue(next);
  };
  return [value, change] as const;
}
