import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { upload } from "../api";
import { ErrorNotice } from "./basics";
import { dropped, type Pack, zipChosen } from "./folders";

export type UploadForm = { file: File } & Record<string, File | string | string[]>;

/** The `forms` of a zone that takes a single file or folder, with these further fields. */
export const oneForm =
  (fields: Record<string, string> = {}) =>
  ([file, ...others]: File[]): Promise<UploadForm[]> =>
    file && !others.length
      ? Promise.resolve([{ ...fields, file }])
      : Promise.reject(new Error("Give one file, or several pictures as a folder."));

interface Props<T> {
  title: string;
  hint: string;
  path: string;
  /** The forms to send for these files, one after another. It may throw, to refuse them. */
  forms: (files: File[]) => Promise<UploadForm[]>;
  /** Called for each, with how many were chosen. */
  onCreated: (created: T, among: number) => unknown;
}

export function DropZone<T>({ title, hint, path, forms, onCreated }: Props<T>) {
  const [sending, setSending] = useState<{ label: string; cancel: () => void }>();
  const [fraction, setFraction] = useState(0);
  const [refusals, setRefusals] = useState<string[]>([]);
  const [over, setOver] = useState(false);
  const { run, error, busy } = useAction();

  const refuse = (files: File[], reason: string) => {
    const names = files.map(({ name }) => name).join(", ");
    setRefusals((earlier) => [...earlier, `Not uploaded: ${names}. ${reason}`]);
  };

  const sendEach = async (all: UploadForm[]) => {
    for (const [index, form] of all.entries()) {
      const { done, cancel } = upload<T>(path, form, setFraction);
      const place = all.length > 1 ? ` (${index + 1} of ${all.length})` : "";
      setFraction(0);
      setSending({ label: form.file.name + place, cancel });
      const created = await done.catch((failure: Error) => refuse([form.file], failure.message));
      setSending(undefined);
      if (created === null) {
        const rest = all.slice(index).map(({ file }) => file);
        return refuse(rest, "You cancelled the upload.");
      }
      if (created) await onCreated(created, all.length);
    }
  };

  const send = (files: File[], pack: Pack = () => Promise.resolve(files)) => {
    if (!files.length) return;
    if (busy) return refuse(files, "Another upload was under way. Try again once it has ended.");
    setRefusals([]);
    run(async () => sendEach(await forms(await pack())));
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
          const { files, pack } = dropped(event.dataTransfer);
          send(files, pack);
        }}
      >
        {sending ? (
          <>
            <strong>Uploading {sending.label}</strong>
            <progress value={fraction} aria-label="Upload" />
            <button onClick={sending.cancel}>Cancel</button>
          </>
        ) : (
          <>
            <strong>{busy && !sending ? "Preparing the upload…" : title}</strong>
            <span class="muted">{hint}</span>
            <div class="row">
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
              <label class="button">
                Choose a folder
                <input
                  class="visually-hidden"
                  type="file"
                  ref={(input) => input?.setAttribute("webkitdirectory", "")}
                  onChange={({ currentTarget: input }) => {
                    const files = [...(input.files ?? [])];
                    send(files, async () => [await zipChosen(files)]);
                    input.value = "";
                  }}
                />
              </label>
            </div>
          </>
        )}
      </div>
      {[error, ...refusals].map((refusal) => (
        <ErrorNotice error={refusal} />
      ))}
    </div>
  );
}
