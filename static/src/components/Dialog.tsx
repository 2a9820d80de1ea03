import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { useAction } from "../actions";
import { ErrorNotice, Form } from "./basics";

interface Props {
  /** The button's text, and with the `subject`, the dialog's title. */
  verb: string;
  subject: string;
  onConfirm: (values: FormData) => Promise<unknown>;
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
        onClick={() => setOpen(true)}
      >
        {props.verb}
      </button>
      {open && <Dialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

function Dialog({ verb, subject, onConfirm, onClose, children }: Props & { onClose: () => void }) {
  const ref = useRef<HTMLDialogElement>(null);
  const { run, error, busy } = useAction();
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
      <Form class="stack" onSubmit={(values) => run(() => onConfirm(values).then(finish))}>
        <h2>
          {verb} “{subject}”
        </h2>
        {children}
        <ErrorNotice error={error} />
        <div class="row">
          <span class="grow muted">{busy && "Waiting for the server…"}</span>
          <button type="button" disabled={busy} onClick={close}>
            Cancel
          </button>
          <button class="primary" disabled={busy}>
            {verb}
          </button>
        </div>
      </Form>
    </dialog>
  );
}
