import { useRef } from "preact/hooks";

import { listAll } from "../api";
import { ErrorNotice } from "../components/basics";
import { DropZone } from "../components/DropZone";
import { ReadingFields, readingOptions } from "../components/ReadingFields";
import { useRefreshed } from "../hooks";
import type { Dataset } from "../types";
import { DatasetCard } from "./DatasetCard";

export function Datasets() {
  const { value: datasets, error, reload } = useRefreshed(() => listAll<Dataset>("datasets/"));
  const form = useRef<HTMLFormElement>(null);
  const typed = () => readingOptions(new FormData(form.current!));
  const sent = useRef({});
  const forms = (files: File[]) => {
    sent.current = typed();
    return Promise.resolve(files.map((file) => ({ ...sent.current, file, wait: "false" })));
  };
  const onCreated = () => {
    // The next files are not to inherit these options, but keep any that were typed meanwhile.
    if (JSON.stringify(typed()) === JSON.stringify(sent.current)) form.current!.reset();
    reload();
  };
  return (
    <div class="stack roomy">
      <h1>Data sets</h1>
      <DropZone<Dataset>
        title="Drop data here"
        hint="A CSV or .xlsx table, a folder or zip with a folder of images for each class, lines of text, or an .npz of x and y or of sample inputs"
        path="datasets/"
        forms={forms}
        onCreated={onCreated}
      />
      <form ref={form} class="stack" onSubmit={(event) => event.preventDefault()}>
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
