import { useState } from "preact/hooks";

import { api, listAll } from "../api";
import { ErrorNotice, Table } from "../components/basics";
import { DropZone } from "../components/DropZone";
import { RowActions } from "../components/RowActions";
import { bytes, figure, moment, shape } from "../format";
import { useAction, useLoaded } from "../hooks";
import type { Dataset } from "../types";

export function Datasets() {
  const { value: datasets, error, reload } = useLoaded(() => listAll<Dataset>("datasets/"));
  const [label, setLabel] = useState("");
  const [ignored, setIgnored] = useState("");
  const fields = (files: File[]) => {
    const columns = ignored.split(",").map((name) => name.trim());
    return Promise.resolve({
      file: files[0]!,
      label_column: label,
      ignore_columns: columns.filter(Boolean),
    });
  };
  return (
    <div class="stack roomy">
      <h1>Data sets</h1>
      <DropZone<Dataset>
        title="Drop data here"
        hint="A CSV file, a zip with a folder of images for each class, or an .npz of x and y or of sample inputs"
        path="datasets/"
        fields={fields}
        onDone={reload}
      />
      <div class="row">
        <span class="muted">For a CSV file:</span>
        <input
          aria-label="Label column"
          placeholder="Label column"
          onInput={(event) => setLabel(event.currentTarget.value)}
        />
        <input
          aria-label="Columns to ignore"
          placeholder="Columns to ignore: id, date"
          size={26}
          onInput={(event) => setIgnored(event.currentTarget.value)}
        />
      </div>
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
  const { arrays, classes, notes, preview } = dataset.facts;
  const path = `datasets/${dataset.id}/`;
  return (
    <section class="card stack">
      <div class="row">
        <h2>{dataset.name}</h2>
        <span class="grow muted">
          {bytes(dataset.size)}, {moment(dataset.created_at)}
        </span>
        {preview.columns && (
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
        {arrays.map((array) => (
          <li>
            <code>{array.name}</code>: {shape(array.shape)} {array.dtype}, from {figure(array.low)}{" "}
            to {figure(array.high)}
          </li>
        ))}
        {classes.length > 0 && (
          <li>
            {classes.length} classes, numbered from 0: {classes.slice(0, 20).join(", ")}
          </li>
        )}
        {notes.map((note) => (
          <li>{note}</li>
        ))}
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
