import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";

import { ErrorNotice, Form, textOf } from "../components/basics";
import { useLoaded } from "../hooks";
import { closeMenus, Menu } from "./Menu";

/** Starts jobs on the plan that is being edited. */
export interface Launcher {
  disabled: boolean;
  /** Changes whenever the plan does. */
  plan: unknown;
  start: (kind: string, params: object) => Promise<void>;
  describe: (kind: string, params: object) => Promise<{ command: string; curl: string }>;
}

const LISTS = ["loss", "loss_weights", "metrics", "freeze", "sweep", "exclude"];

/** `a, b` is a list, and `out1=a, out2=b` goes by output. */
function listOrByOutput(text: string) {
  const pairs = text.split(",").map((part) => part.split("=").map((piece) => piece.trim()));
  if (!text.includes("=")) return pairs.map(([value]) => value);
  return Object.fromEntries(pairs.map(([name, value]) => [name!, value ?? ""]));
}

/** The fields that are filled in. The server reads numbers and ticks from their text. */
export function paramsOf(values: FormData): Record<string, unknown> {
  const filled = [...values.keys()]
    .map((name) => [name, textOf(values, name)] as const)
    .filter(([, text]) => text);
  return Object.fromEntries(
    filled.map(([name, text]) => [name, LISTS.includes(name) ? listOrByOutput(text) : text]),
  );
}

interface Props {
  kind: string;
  label: string;
  launcher: Launcher;
  toParams?: (values: FormData) => object;
  secondary?: boolean;
  children?: ComponentChildren;
}

function useJobForm({ kind, launcher, toParams = paramsOf }: Props) {
  const [error, setError] = useState<string>();
  const [edits, setEdits] = useState(0);
  const anchor = useRef<HTMLButtonElement>(null);
  const form = {
    onInput: () => (setError(undefined), setEdits(edits + 1)),
    onSubmit: (values: FormData) =>
      void launcher.start(kind, toParams(values)).then(closeMenus, (failure: Error) => {
        setError(failure.message);
        anchor.current!.form!.querySelector("details[name=menu]")?.setAttribute("open", "");
      }),
  };
  const describe = () => launcher.describe(kind, toParams(new FormData(anchor.current!.form!)));
  const footer = (
    <>
      <ErrorNotice error={error} />
      {!launcher.disabled && <Equivalents describe={describe} keys={[edits, launcher.plan]} />}
    </>
  );
  return { form, anchor, footer };
}

/** Its fields start with defaults that work. A refusal is shown beside them. */
export function JobForm(props: Props) {
  const { form, anchor, footer } = useJobForm(props);
  return (
    <Form class="stack" {...form}>
      {props.children}
      <button
        ref={anchor}
        class={props.secondary ? "" : "primary"}
        disabled={props.launcher.disabled}
      >
        {props.label}
      </button>
      {footer}
    </Form>
  );
}

/** The button starts its job at once. The arrow beside it holds the options. */
export function JobButton(props: Props) {
  const { form, anchor, footer } = useJobForm(props);
  return (
    <Form class="split-button" {...form}>
      <button
        ref={anchor}
        class={props.secondary ? "" : "primary"}
        disabled={props.launcher.disabled}
      >
        {props.label}
      </button>
      <Menu text="▾" label={`${props.label} options`} primary={!props.secondary}>
        {props.children}
        {footer}
      </Menu>
    </Form>
  );
}

function Equivalents({
  describe,
  keys,
}: {
  describe: () => ReturnType<Launcher["describe"]>;
  keys: unknown[];
}) {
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
