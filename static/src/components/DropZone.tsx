import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { upload } from "../api";
import { ErrorNotice } from "./basics";

interface Props<T> {
  title: string;
  hint: string;
  path: string;
  /** The form to send for these files. It may throw, to refuse them. */
  fields: (files: File[]) => Promise<Record<string, File | string | string[]>>;
  onDone: (created: T) => unknown;
}

export function DropZone<T>({ title, hint, path, fields, onDone }: Props<T>) {
  const [sending, setSending] = useState<{ name: string; cancel: () => void }>();
  const [fraction, setFraction] = useState(0);
  const [over, setOver] = useState(false);
  const { run, error } = useAction();

  const send = (files: File[]) => {
    if (!files.length || sending) return;
    run(async () => {
      const { done, cancel } = upload<T>(path, await fields(files), setFraction);
      setFraction(0);
      setSending({ name: files[0]!.name, cancel });
      const created = await done.finally(() => setSending(undefined));
      if (created) await onDone(created);
    });
  };

  return (
    <div class="stack">
      <div
        class={`dropzone ${over ? "over" : ""}`}
        onDragOver={(event) => (event.preventDefault(), setOver(true))}
        onDragLeave={() => setOver(false)}
        onDrop={(event) => {
          event.preventDefault();
          setOver(false);
          send([...(event.dataTransfer?.files ?? [])]);
        }}
      >
        {sending ? (
          <>
            <strong>Uploading {sending.name}</strong>
            <progress value={fraction} aria-label="Upload" />
            <button onClick={sending.cancel}>Cancel</button>
          </>
        ) : (
          <>
            <strong>{title}</strong>
            <span class="muted">{hint}</span>
            <label class="button">
              Choose a file
              <input
                class="visually-hidden"
                type="file"
                multiple
                onChange={({ currentTarget: input }) => {
                  send([...(input.files ?? [])]);
                  input.value = "";
                }}
              />
            </label>
          </>
        )}
      </div>
      <ErrorNotice error={error} />
    </div>
  );
}
