import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { useAction } from "../actions";
import { ErrorNotice } from "../components/basics";
import { Form, textOf } from "../components/Form";
import { useLoaded } from "../hooks";
import { type Kind, type OptionName, optionsOf } from "../labels";
import { parseList } from "../lists";
import type { Equivalents } from "../types";
import { closeMenus, Menu } from "./Menu";

/** Starts jobs on the plan that is being edited. */
export interface Launcher {
  disabled: boolean;
  /** Why it is disabled, where nothing else says so. */
  obstacle?: string;
  /** Changes whenever the plan does. */
  plan: unknown;
  start: (kind: Kind, params: object) => Promise<void>;
  describe: (kind: Kind, params: object) => Promise<Equivalents>;
}

/** `a, b` is a list, and `out1=a, out2=b` goes by output. */
function listOrByOutput(text: string) {
  const items = parseList(text);
  if (!text.includes("=")) return items;
  const pairs = items.map((item) => item.split("=").map((piece) => piece.trim()));
  return Object.fromEntries(pairs.map(([name, value]) => [name!, value ?? ""]));
}

/** The fields that are filled in. The server reads numbers and ticks from their text. */
function paramsOf(kind: Kind, values: FormData): Record<string, unknown> {
  const read = (name: string, text: string) =>
    optionsOf(kind)[name]?.type === "list" ? listOrByOutput(text) : text;
  const filled = [...values.keys()].filter((name) => textOf(values, name));
  return Object.fromEntries(filled.map((name) => [name, read(name, textOf(values, name))]));
}

interface Props<K extends Kind> {
  kind: K;
  label: string;
  launcher: Launcher;
  /** Gives options that no field holds as they are sent. They replace the fields' own. */
  extra?: (values: FormData) => Partial<Record<OptionName<K>, unknown>>;
  secondary?: boolean;
  children?: ComponentChildren;
}

function useJobForm<K extends Kind>({ kind, launcher, label, secondary, extra }: Props<K>) {
  const toParams = (values: FormData) => ({ ...paramsOf(kind, values), ...extra?.(values) });
  const { run, error, busy, clearError } = useAction();
  const [edits, setEdits] = useState(0);
  const anchor = useRef<HTMLButtonElement>(null);
  useLayoutEffect(() => {
    // The browser cannot point at a wrong field that is folded away, and would do nothing at all.
    const unfold = ({ target }: Event) => openAround(target as Element);
    anchor.current!.form!.addEventListener("invalid", unfold, { capture: true });
  }, []);
  useLayoutEffect(() => {
    if (error) openAround(anchor.current!.form!.querySelector("[role=alert]")!);
  }, [error]);
  const form = {
    onInput: () => (clearError(), setEdits(edits + 1)),
    onSubmit: (values: FormData) =>
      run(() => launcher.start(kind, toParams(values)).then(closeMenus)),
  };
  const button = (
    <button
      ref={anchor}
      class={secondary ? "" : "primary"}
      disabled={launcher.disabled || busy}
      title={launcher.obstacle}
    >
      {label}
    </button>
  );
  const describe = () => launcher.describe(kind, toParams(new FormData(anchor.current!.form!)));
  const footer = (
    <>
      <ErrorNotice error={error} />
      {launcher.obstacle && <p class="notice">{launcher.obstacle}</p>}
      {!launcher.disabled && <Commands describe={describe} keys={[edits, launcher.plan]} />}
    </>
  );
  return { form, button, footer };
}

function openAround(element: Element) {
  const details = element.parentElement?.closest("details");
  if (!details) return;
  details.open = true;
  openAround(details);
}

/** Its fields start with defaults that work. A refusal is shown beside them. */
export function JobForm<K extends Kind>(props: Props<K>) {
  const { form, button, footer } = useJobForm(props);
  return (
    <Form class="stack" {...form}>
      {props.children}
      {button}
      {footer}
    </Form>
  );
}

/** The button starts its job at once. The arrow beside it holds the options. */
export function JobButton<K extends Kind>(props: Props<K>) {
  const { form, button, footer } = useJobForm(props);
  const [changed, setChanged] = useState(false);
  const onInput = (values: FormData) => {
    form.onInput();
    const filled = Object.entries(paramsOf(props.kind, values));
    setChanged(filled.some(([name, value]) => value !== optionsOf(props.kind)[name]?.default));
  };
  return (
    <Form class="split-button" {...form} onInput={onInput}>
      {button}
      <Menu
        text={changed ? "with options ▾" : "▾"}
        label={`${props.label} options`}
        primary={!props.secondary}
      >
        {props.children}
        {footer}
      </Menu>
    </Form>
  );
}

function Commands({ describe, keys }: { describe: () => Promise<Equivalents>; keys: unknown[] }) {
  const [open, setOpen] = useState(false);
  const { value, error } = useLoaded(async () => (open ? describe() : undefined), [open, ...keys]);
  return (
    <details class="equivalents" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>Command line and API call</summary>
      {error ? (
        <p class="notice warning">{error}</p>
      ) : (
        value && (
          <>
            <pre>{value.command}</pre>
            {value.command.includes(" --plan ") && (
              <p class="muted">Export the plan from its menu first.</p>
            )}
            <pre>{value.curl}</pre>
          </>
        )
      )}
    </details>
  );
}
