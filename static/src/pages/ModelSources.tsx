/** The ways into the library besides an upload: the Hub, and the server's own folders. */

import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { api, listAll } from "../api";
import { ErrorNotice } from "../components/basics";
import { Dialog } from "../components/Dialog";
import { Form, textOf } from "../components/Form";
import { bytes } from "../format";
import { useLoaded } from "../hooks";
import type { Model, ServerFile } from "../types";

type OnCreated = (model: Model) => unknown;

export function HubCard({ onCreated }: { onCreated: OnCreated }) {
  const { run, error, busy } = useAction();
  const submit = (values: FormData) =>
    run(() => api<Model>("POST", "models/", { hub: textOf(values, "hub") }).then(onCreated));
  return (
    <Form class="card stack" busy={busy} onSubmit={submit}>
      <label for="hub">
        <strong>From the Hugging Face Hub</strong>
      </label>
      <div class="row">
        <input
          id="hub"
          name="hub"
          class="grow"
          placeholder="microsoft/resnet-50"
          aria-describedby="hub-hint"
          autocapitalize="off"
          spellcheck={false}
          required
        />
        <button class="primary">Import</button>
      </div>
      <span id="hub-hint" class="muted">
        A model's name or address. Its tokenizer and class names come along.
      </span>
      <ErrorNotice error={error} />
    </Form>
  );
}

export function ServerCard({ roots, onCreated }: { roots: string[]; onCreated: OnCreated }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <div class="card row">
      <div class="grow">
        <strong>From this server</strong>
        <div class="muted">Read where it lies, with no upload.</div>
      </div>
      <button onClick={() => setOpen(true)}>Browse…</button>
      {isOpen && <Picker roots={roots} onCreated={onCreated} onClose={() => setOpen(false)} />}
    </div>
  );
}

const asFolder = (path: string): ServerFile => ({ name: path, path, size: null });

function Picker(props: { roots: string[]; onCreated: OnCreated; onClose: () => void }) {
  const roots = props.roots.map(asFolder);
  const [trail, setTrail] = useState(roots.length === 1 ? roots : []);
  const [file, setFile] = useState<ServerFile>();
  const folder = trail.at(-1);
  const list = async () => {
    const query = folder && `path=${encodeURIComponent(folder.path)}`;
    return { folder, entries: query ? await listAll<ServerFile>("sources/server/", query) : roots };
  };
  const { value, error } = useLoaded(list, [folder]);
  const entries = value && value.folder === folder ? value.entries : undefined;
  const go = (next: ServerFile[]) => (setTrail(next), setFile(undefined));
  const confirm = async () => {
    const chosen = file ?? folder;
    if (!chosen) throw new Error("Open a folder first.");
    const model = await api<Model>("POST", "models/", { server_path: chosen.path });
    props.onClose();
    // The library opens a new model only while no dialog is open.
    setTimeout(() => props.onCreated(model));
  };
  return (
    <Dialog
      verb="Import from this server"
      confirm={file ? "Import this file" : "Import this folder"}
      onConfirm={confirm}
      onClose={props.onClose}
    >
      <nav class="trail" aria-label="Folders above">
        {(roots.length > 1 ? [asFolder("All"), ...trail] : trail).map((step) => (
          <button
            type="button"
            class="link"
            onClick={() => go(trail.slice(0, trail.indexOf(step) + 1))}
          >
            {step.name}
          </button>
        ))}
      </nav>
      <div class="entries">
        {entries?.map((entry) => (
          <button
            key={entry.path}
            type="button"
            aria-pressed={entry.size === null ? undefined : entry === file}
            onClick={() =>
              entry.size === null
                ? go([...trail, entry])
                : setFile(entry === file ? undefined : entry)
            }
          >
            <span class="grow">{entry.name}</span>
            <span class="muted">{entry.size === null ? "›" : bytes(entry.size)}</span>
          </button>
        ))}
        {entries?.length === 0 && <p class="empty">This folder is empty.</p>}
      </div>
      <ErrorNotice error={error} />
    </Dialog>
  );
}
