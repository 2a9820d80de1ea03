import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { useAction } from "../actions";
import { useLoaded } from "../hooks";
import { ErrorNotice } from "./basics";
import { type Edited, Form } from "./Form";

interface Props {
  /** The button's text, and with the `subject`, the dialog's title. */
  verb: string;
  subject: string;
  /** The text of the confirming button, if not the verb. */
  confirm?: string;
  /** Of the button only, so a dialog that is open stays. */
  disabled?: boolean;
  onConfirm: (values: FormData, edited: Edited) => Promise<unknown>;
  children?: ComponentChildren;
}

/** A button that asks first. A refusal from the server is shown in the dialog. */
export function DialogButton(props: Props) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button
        class="quiet"
        aria-label={`${props.verb} ${props.subject}`}
        disabled={props.disabled}
        onClick={() => setOpen(true)}
      >
        {props.verb}
      </button>
      {open && <Dialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

interface LoadedProps<T> {
  load: () => Promise<T>;
  waiting: string;
  children: (loaded: T) => VNode;
}

/** Loads when its dialog opens, since the page behind may be hours old. */
export function Loaded<T>({ load, waiting, children }: LoadedProps<T>) {
  const { value, error } = useLoaded(load);
  return value ? (
    children(value)
  ) : error ? (
    <ErrorNotice error={error} />
  ) : (
    <p class="muted">{waiting}</p>
  );
}

export function Dialog(props: Omit<Props, "subject"> & { subject?: string; onClose: () => void }) {
  const { verb, subject, confirm = verb, onConfirm, onClose, children } = props;
  const ref = useRef<HTMLDialogElement>(null);
  const { run, error, busy, clearError } = useAction();
  const close = () => ref.current?.close();
  const finish = () => ref.current?.close("done");
  // A request cannot be called back, so the dialog stays for its answer. A browser without
  // `closedby` lets Escape through.
  const onClosed = () =>
    busy && ref.current!.returnValue !== "done" ? ref.current!.showModal() : onClose();
  useLayoutEffect(() => ref.current!.showModal(), []);
  return (
    <dialog
      ref={ref}
      class="card"
      aria-label={verb}
      closedby={busy ? "none" : "closerequest"}
      onClose={onClosed}
    >
      <Form
        class="stack"
        busy={busy}
        onInput={clearError}
        onSubmit={(values, edited) => run(() => onConfirm(values, edited).then(finish))}
      >
        <h2>
          {verb} {subject && `“${subject}”`}
        </h2>
        {children}
        <ErrorNotice error={error} />
        <div class="row">
          <span class="grow muted">{busy && "Waiting for the server…"}</span>
          <button type="button" onClick={close}>
            Cancel
          </button>
          <button class="primary">{confirm}</button>
        </div>
      </Form>
    </dialog>
  );
}
