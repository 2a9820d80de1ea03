import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { type Sending, upload } from "../api";
import { bytes } from "../format";
import { ErrorNotice } from "./basics";
import { asFile, dropped, type Picked, pickedFile, pickedFolder } from "./folders";
import type { Watcher } from "./resumable";

export type UploadForm = { file: File } & Record<string, File | string | string[]>;

/** The `forms` of a zone that takes a single file or folder, with these further fields. */
export const oneForm =
  (fields: Record<string, string> = {}) =>
  ([file, ...others]: File[]): Promise<UploadForm[]> =>
    file && !others.length
      ? Promise.resolve([{ ...fields, file }])
      : Promise.reject(new Error("Give one file, or several pictures as a folder."));

/** What is sent to make one thing. */
export interface Parcel<T> {
  name: string;
  size: number;
  send: (watcher: Watcher) => Sending<T>;
}

interface Props<T> {
  title: string;
  hint: string;
  /** Called for each, with how many were chosen. */
  onCreated: (created: T, among: number) => unknown;
}

interface FormProps<T> extends Props<T> {
  path: string;
  /** The forms to send for these files, one after another. It may throw, to refuse them. */
  forms: (files: File[]) => Promise<UploadForm[]>;
}

/** Sends multipart forms, with each folder as a zip. */
export function DropZone<T>({ path, forms, ...props }: FormProps<T>) {
  const parcels = async (picked: Picked[]) =>
    (await forms(await Promise.all(picked.map(asFile)))).map((form): Parcel<T> => ({
      name: form.file.name,
      size: form.file.size,
      send: ({ onProgress }) => upload<T>(path, form, onProgress),
    }));
  return <ParcelZone {...props} parcels={parcels} />;
}

interface ParcelProps<T> extends Props<T> {
  parcels: (picked: Picked[]) => Promise<Parcel<T>[]>;
  onBusy?: (busy: boolean) => void;
}

export function ParcelZone<T>({ title, hint, parcels, onCreated, onBusy }: ParcelProps<T>) {
  const [sending, setSending] = useState<{ label: string; size: number; cancel: () => void }>();
  const [fraction, setFraction] = useState(0);
  const [isWaiting, setWaiting] = useState(false);
  const [refusals, setRefusals] = useState<string[]>([]);
  const [over, setOver] = useState(false);
  const { run, error, busy } = useAction();

  const refuse = (refused: { name: string }[], reason: string) => {
    const names = refused.map(({ name }) => name).join(", ");
    setRefusals((earlier) => [...earlier, `Not uploaded: ${names}. ${reason}`]);
  };

  const sendEach = async (all: Parcel<T>[]) => {
    for (const [index, parcel] of all.entries()) {
      const { done, cancel } = parcel.send({ onProgress: setFraction, onWaiting: setWaiting });
      const place = all.length > 1 ? ` (${index + 1} of ${all.length})` : "";
      setFraction(0);
      setWaiting(false);
      setSending({ label: parcel.name + place, size: parcel.size, cancel });
      const created = await done.catch((failure: Error) => refuse([parcel], failure.message));
      setSending(undefined);
      if (created === null) return refuse(all.slice(index), "You cancelled the upload.");
      if (created) await onCreated(created, all.length);
    }
  };

  const send = (given: { name: string }[], list: () => Picked[] | Promise<Picked[]>) => {
    if (!given.length) return;
    if (busy) return refuse(given, "Another upload was under way. Try again once it has ended.");
    setRefusals([]);
    onBusy?.(true);
    const work = async () => sendEach(await parcels(await list()));
    run(() => work().finally(() => onBusy?.(false)));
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
          const { files, list } = dropped(event.dataTransfer);
          send(files, list);
        }}
      >
        {sending ? (
          <>
            <strong>Uploading {sending.label}</strong>
            <progress value={fraction} aria-label="Upload" />
            <span class="muted">
              {bytes(fraction * sending.size)} of {bytes(sending.size)}
              {isWaiting && ". Waiting for the server, to continue…"}
            </span>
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
                    const files = [...(input.files ?? [])];
                    send(files, () => files.map(pickedFile));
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
                    const folder = pickedFolder([...(input.files ?? [])]);
                    if (folder.members.length) send([folder], () => [folder]);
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
