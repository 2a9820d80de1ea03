import { useEffect, useLayoutEffect, useRef } from "preact/hooks";

import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice, NoteList, Table } from "../components/basics";
import { DialogButton, Loaded } from "../components/Dialog";
import type { Edited } from "../components/Form";
import { changedOptions, latestOptions, ReadingFields } from "../components/ReadingFields";
import { RowActions } from "../components/RowActions";
import { useSeen } from "../components/seen";
import { bytes, figure, moment, shape } from "../format";
import { JobStatus } from "../jobs/JobStatus";
import { isActive, useJob } from "../jobs/useJob";
import type { ArrayFacts, DataFacts, Dataset } from "../types";

const MOST_CLASSES_SHOWN = 20;
const [ROWS_SHOWN, IMAGES_SHOWN] = [5, 12];

interface Props {
  dataset: Dataset;
  onChange: () => void;
}

export function DatasetCard({ dataset, onChange }: Props) {
  const { run, error, busy } = useAction();
  const path = `datasets/${dataset.id}/`;
  const facts = dataset.state === "ready" ? (dataset.facts as DataFacts) : undefined;
  const preview = facts?.preview ?? {};
  const seen = useSeen(path);
  useLayoutEffect(() => seen.note({ label_column: dataset.label_column }), [dataset]);
  const labelBy = (label_column: string) =>
    seen
      .patch({ label_column })
      .then(() => seen.note({ label_column }))
      .finally(onChange);
  return (
    <section class="card stack">
      <div class="row several-lines">
        <h2>
          <a href={`/datasets/${dataset.id}/`}>{dataset.name}</a>
        </h2>
        <span class="grow muted origin-of">
          {bytes(dataset.size)}, {moment(dataset.created_at)}
        </span>
        {preview.columns && preview.label_column && (
          <label class="row">
            Labels from
            <select
              value={preview.label_column}
              disabled={busy}
              onChange={({ currentTarget: { value } }) => run(() => labelBy(value))}
            >
              {preview.columns.map((name) => (
                <option value={name}>{name}</option>
              ))}
            </select>
          </label>
        )}
        <ReadAgain path={path} name={dataset.name} onChange={onChange} />
        <RowActions path={path} name={dataset.name} onChange={onChange} />
      </div>
      <ErrorNotice error={error} />
      <Standing dataset={dataset} onChange={onChange} />
      {facts && <Facts facts={facts} />}
    </section>
  );
}

/** Its reading while that is under way, or why it failed. */
export function Standing({ dataset, onChange }: Props) {
  if (dataset.state === "reading")
    return <Reading key={dataset.job} id={dataset.job!} onEnd={onChange} />;
  return (
    <>
      <ErrorNotice error={failureOf(dataset)} />
      {dataset.state === "unread" && (
        <p class="muted">
          The file is kept, but has not been read. “Read again” takes other options.
        </p>
      )}
    </>
  );
}

function failureOf({ state, error }: Dataset) {
  return error && state === "ready" ? `${error} The earlier reading, below, still holds.` : error;
}

function Reading({ id, onEnd }: { id: number; onEnd: () => void }) {
  const live = useJob(id);
  const hasEnded = live.job !== undefined && !isActive(live.job);
  useEffect(() => void (hasEnded && onEnd()), [hasEnded]);
  return <JobStatus live={live} />;
}

export function ReadAgain(props: { path: string; name: string; onChange: () => void }) {
  const opened = useRef<Dataset | null>(null);
  const seen = useSeen(props.path);
  const fetchCurrent = () => api<Dataset>("GET", props.path);
  const load = async () => {
    opened.current = await fetchCurrent();
    seen.note(latestOptions(opened.current));
    return opened.current;
  };
  const readWith = (options: object) => seen.patch(options).then(props.onChange);
  const confirm = async (values: FormData, edited: Edited) => {
    if (!values.has("label_column")) throw new Error("Wait until its options are shown.");
    const current = await fetchCurrent();
    const changes = changedOptions(values, edited, opened.current!, current);
    if (Object.keys(changes).length) return readWith(changes);
    // Only an option starts a reading, so one is sent as it was shown.
    const label = values.get("label_column");
    if (current.state !== "reading") await readWith({ label_column: label });
  };
  return (
    <DialogButton verb="Read again" subject={props.name} onConfirm={confirm}>
      <Loaded load={load} waiting="Loading its options…" children={optionFields} />
    </DialogButton>
  );
}

function optionFields({ error, tried_options: tried, ...current }: Dataset) {
  return (
    <>
      {error && <p class="notice warning">The last try, shown here, failed. {error}</p>}
      <ReadingFields options={tried ?? current} />
    </>
  );
}

export const arrayNote = ({ name, shape: sizes, dtype, low, high }: ArrayFacts) => (
  <>
    <code>{name}</code>: {shape(sizes)} {dtype}, from {figure(low)} to {figure(high)}
  </>
);

function Facts({ facts }: { facts: DataFacts }) {
  const { arrays, classes, contents, notes, preview } = facts;
  const withCount = (name: string) => (contents ? `${name} (${contents.classes[name]})` : name);
  const named = classes.slice(0, MOST_CLASSES_SHOWN).map(withCount).join(", ");
  const more = classes.length > MOST_CLASSES_SHOWN ? " and more" : "";
  const step = Math.ceil((preview.images?.length ?? 0) / IMAGES_SHOWN);
  const spread = preview.images?.filter((_, index) => index % step === 0);
  const classNote = `${classes.length} classes, numbered from 0: ${named}${more}`;
  return (
    <>
      <NoteList
        notes={[...notes, ...arrays.map(arrayNote), ...(classes.length ? [classNote] : [])]}
      />
      <Preview shown={preview.shown} rows={preview.rows?.slice(0, ROWS_SHOWN)} images={spread} />
    </>
  );
}

export function Preview({ shown, rows, images }: DataFacts["preview"]) {
  return (
    <>
      {rows && (
        <div class="first-rows" tabIndex={0} role="group" aria-label="First rows">
          <Table columns={shown!} rows={rows} />
        </div>
      )}
      {images && (
        <div class="thumbnails">
          {images.map(({ label, url }) => (
            <figure>
              <img src={url} alt="" />
              <figcaption>{label}</figcaption>
            </figure>
          ))}
        </div>
      )}
    </>
  );
}
