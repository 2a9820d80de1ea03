import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { DialogButton } from "../components/Dialog";
import { discard } from "../components/resumable";
import { bytes, moment } from "../format";
import type { Model, Upload } from "../types";

interface Props {
  uploads: Upload[];
  onCreated: (model: Model) => unknown;
  onChange: () => unknown;
}

const nameOf = ({ metadata, path }: Upload) => metadata.model ?? path;

/** What a reload, a lost connection or a failed import has left, by model. */
export function UnfinishedUploads({ uploads, ...handlers }: Props) {
  return (
    <>
      {[...new Set(uploads.map(nameOf))].map((name) => (
        <Unfinished key={name} uploads={uploads.filter((u) => nameOf(u) === name)} {...handlers} />
      ))}
    </>
  );
}

function Unfinished({ uploads, onCreated, onChange }: Props) {
  const { run, error, busy } = useAction();
  const sum = (key: "size" | "offset") => uploads.reduce((all, upload) => all + upload[key], 0);
  const [name, size, arrived] = [nameOf(uploads[0]!), sum("size"), sum("offset")];
  const expiry = moment(uploads.map(({ expires_at }) => expires_at).toSorted()[0]!);
  const body = { uploads: uploads.map(({ id }) => id) };
  const start = () => run(() => api<Model>("POST", "models/", body).then(onCreated));
  return (
    <div class="card stack">
      <div class="row several-lines">
        <div class="unfinished">
          <strong>{name}</strong>
          <div class="muted">
            {arrived < size
              ? `${bytes(arrived)} of ${bytes(size)} have arrived. Choose the same files to continue.`
              : `All ${bytes(size)} have arrived, and are not imported.`}{" "}
            Kept until {expiry}.
          </div>
        </div>
        {arrived < size ? (
          <progress value={arrived / size} aria-label={`Upload of ${name}`} />
        ) : (
          <button disabled={busy} onClick={start}>
            Import
          </button>
        )}
        <DialogButton
          verb="Discard"
          subject={name}
          onConfirm={() => discard(uploads).then(onChange)}
        >
          <p>What has arrived is deleted from the server.</p>
        </DialogButton>
      </div>
      <ErrorNotice error={error} />
    </div>
  );
}
