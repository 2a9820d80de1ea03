import { leave } from "../actions";
import { api } from "../api";
import { ErrorNotice, NoteList, Table } from "../components/basics";
import { RowActions } from "../components/RowActions";
import { bytes, capitalised, moment, percent } from "../format";
import { useRefreshed } from "../hooks";
import type { DataContents, DataFacts, Dataset } from "../types";
import { ColumnRoles } from "./ColumnRoles";
import { arrayNote, Preview, ReadAgain, Standing } from "./DatasetCard";

export function DatasetPage({ id }: { id: number }) {
  const path = `datasets/${id}/`;
  const { value: dataset, error, reload } = useRefreshed(() => api<Dataset>("GET", path));
  if (!dataset)
    return (
      <div class="stack">
        <ErrorNotice error={error} />
        {error && <a href="/datasets/">Show all data sets</a>}
      </div>
    );
  const facts = "kind" in dataset.facts ? (dataset.facts as DataFacts) : undefined;
  const renamedOrGone = () => api("GET", path).then(reload, () => leave("/datasets/"));
  return (
    <div class="stack dataset">
      <div class="row several-lines">
        <h1>{dataset.name}</h1>
        <span class="grow muted origin-of">
          {bytes(dataset.size)}, {moment(dataset.created_at)}
        </span>
        <ReadAgain path={path} name={dataset.name} onChange={reload} />
        <RowActions path={path} name={dataset.name} onChange={renamedOrGone} />
      </div>
      <ErrorNotice error={error} />
      <Standing dataset={dataset} onChange={reload} />
      {facts && <Contents dataset={dataset} facts={facts} onChange={reload} />}
    </div>
  );
}

function Contents(props: { dataset: Dataset; facts: DataFacts; onChange: () => void }) {
  const { arrays, contents, notes, preview } = props.facts;
  const [summary, ...others] = notes.filter((note) => !note.startsWith("Left out: "));
  const leftOut = contents?.left_out ?? [];
  return (
    <>
      <p class="headline">{summary}</p>
      <NoteList notes={[...others, ...(preview.images ? [] : arrays.map(arrayNote))]} />
      <div class="panels">
        {preview.columns && <ColumnRoles {...props} />}
        {contents && props.facts.classes.length > 0 && (
          <Classes names={props.facts.classes} contents={contents} />
        )}
        {contents && (
          <section class="card stack">
            <h2>Left out</h2>
            {leftOut.length ? (
              <NoteList notes={leftOut.map(capitalised)} class="" />
            ) : (
              <p class="muted">Nothing.</p>
            )}
          </section>
        )}
      </div>
      {(preview.rows || preview.images) && (
        <section class="card stack">
          <h2>{preview.rows ? "First rows" : "Some of the images"}</h2>
          <Preview {...preview} />
        </section>
      )}
    </>
  );
}

function Classes({ names, contents }: { names: string[]; contents: DataContents }) {
  const counts = names.map((name) => contents.classes[name] ?? 0);
  const most = counts.reduce((a, b) => Math.max(a, b));
  return (
    <section class="card stack">
      <h2>Classes</h2>
      <div class="scrolled" tabIndex={0} role="group" aria-label="Classes">
        <Table
          columns={["Number>", "Name", "To train on>", "Share"]}
          rows={names.map((name, number) => [
            number,
            name,
            counts[number]!.toLocaleString("en"),
            <span class="score">
              <meter value={counts[number]} max={most} aria-label={`Share of ${name}`} />
              {percent(counts[number]! / contents.rows)}
            </span>,
          ])}
        />
      </div>
    </section>
  );
}
