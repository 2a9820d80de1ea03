import { useRef } from "preact/hooks";

import { useAction } from "../actions";
import { api, listAll } from "../api";
import { ErrorNotice, Table } from "../components/basics";
import { DropZone } from "../components/DropZone";
import { ReadingFields, readingOptions } from "../components/ReadingFields";
import { RowActions } from "../components/RowActions";
import { bytes, figure, moment, shape } from "../format";
import { useLoaded } from "../hooks";
import type { Dataset } from "../types";

const MOST_CLASSES_SHOWN = 20;

export function Datasets() {
  const { value: datasets, error, reload } = useLoaded(() => listAll<Dataset>("datasets/"));
  const options = useRef<HTMLFormElement>(null);
  const fields = (files: File[]) =>
    Promise.resolve({ ...readingOptions(new FormData(options.current!)), file: files[0]! });
  // The next file is not to inherit this one's options.
  const onDone = () => (options.current?.reset(), reload());
  return (
    <div class="stack roomy">
      <h1>Data sets</h1>
      <DropZone<Dataset>
        title="Drop data here"
        hint="A CSV or .xlsx table, a zip with a folder of images for each class, or an .npz of x and y or of sample inputs"
        path="datasets/"
        fields={fields}
        onDone={onDone}
      />
      <form ref={options} class="stack" onSubmit={(event) => event.preventDefault()}>
        <ReadingFields />
      </form>
      <ErrorNotice error={error} />
      {datasets?.length === 0 && (
        <p class="card empty">
          No data sets yet. Upload one to train or verify with; the built-in sets need no upload.
        </p>
      )}
      {datasets?.map((dataset) => (
        <DatasetCard key={dataset.id} dataset={dataset} onChange={reload} />
      ))}
    </div>
  );
}

function DatasetCard({ dataset, onChange }: { dataset: Dataset; onChange: () => void }) {
  const { run, error } = useAction();
  const { arrays, classes, contents, notes, preview } = dataset.facts;
  const withCount = (name: string) => (contents ? `${name} (${contents.classes[name]})` : name);
  const path = `datasets/${dataset.id}/`;
  return (
    <section class="card stack">
      <div class="row">
        <h2>{dataset.name}</h2>
        <span class="grow muted">
          {bytes(dataset.size)}, {moment(dataset.created_at)}
        </span>
        {preview.columns && preview.label_column && (
          <label class="row">
            Labels from
            <select
              value={preview.label_column}
              onChange={({ currentTarget: { value } }) =>
                run(() => api("PATCH", path, { label_column: value }).then(onChange))
              }
            >
              {preview.columns.map((name) => (
                <option>{name}</option>
              ))}
            </select>
          </label>
        )}
        <RowActions path={path} name={dataset.name} onChange={onChange} />
      </div>
      <ErrorNotice error={error} />
      <ul class="muted">
        {notes.map((note) => (
          <li>{note}</li>
        ))}
        {arrays.map((array) => (
          <li>
            <code>{array.name}</code>: {shape(array.shape)} {array.dtype}, from {figure(array.low)}{" "}
            to {figure(array.high)}
          </li>
        ))}
        {classes.length > 0 && (
          <li>
            {classes.length} classes, numbered from 0:{" "}
            {classes.slice(0, MOST_CLASSES_SHOWN).map(withCount).join(", ")}
            {classes.length > MOST_CLASSES_SHOWN && " and more"}
          </li>
        )}
      </ul>
      {preview.rows && (
        <div class="preview">
          <Table columns={preview.shown!} rows={preview.rows} />
        </div>
      )}
      {preview.images && (
        <div class="thumbnails">
          {preview.images.map(({ label, url }) => (
            <figure>
              <img src={url} alt="" />
              <figcaption>{label}</figcaption>
            </figure>
          ))}
        </div>
      )}
    </section>
  );
}
