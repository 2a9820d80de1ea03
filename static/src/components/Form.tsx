import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

/** The names of the fields that the user has typed in or picked from. */
export type Edited = ReadonlySet<string>;

interface Props {
  class?: string;
  /** Locks the fields, for a form that closes or clears once it has its answer. */
  busy?: boolean;
  onSubmit: (values: FormData, edited: Edited) => void;
  onInput?: (values: FormData) => void;
  children: ComponentChildren;
}

export function Form({ class: kind, busy, onSubmit, onInput, children }: Props) {
  const edited = useRef(new Set<string>()).current;
  const sender = useRef<HTMLElement | null>(null);
  // A locked field loses the focus.
  useLayoutEffect(() => {
    if (!busy && document.activeElement === document.body) sender.current?.focus();
  }, [busy]);
  return (
    <form
      class={kind}
      onInput={(event) => {
        edited.add((event.target as HTMLInputElement).name);
        onInput?.(new FormData(event.currentTarget));
      }}
      onSubmit={(event) => {
        event.preventDefault();
        sender.current = document.activeElement as HTMLElement | null;
        onSubmit(new FormData(event.currentTarget), edited);
      }}
    >
      {busy === undefined ? (
        children
      ) : (
        <fieldset class="contents" disabled={busy}>
          {children}
        </fieldset>
      )}
    </form>
  );
}

export function textOf(values: FormData, name: string): string {
  const value = values.get(name);
  return typeof value === "string" ? value.trim() : "";
}
