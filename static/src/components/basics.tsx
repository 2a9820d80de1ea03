import type { ComponentChildren } from "preact";

import { stageColour } from "../colours";
import { capitalised } from "../format";
import type { JobState } from "../types";

export function ErrorNotice({ error }: { error?: string | null }) {
  return error ? (
    <p class="notice error" role="alert">
      {error}
    </p>
  ) : null;
}

export function NoteList({
  notes,
  class: kind = "muted",
}: {
  notes: ComponentChildren[];
  class?: string;
}) {
  return (
    <ul class={kind}>
      {notes.map((note) => (
        <li>{note}</li>
      ))}
    </ul>
  );
}

export function StateBadge({ state }: { state: JobState }) {
  return <span class={`badge ${state}`}>{capitalised(state)}</span>;
}

export function StageName({ index }: { index: number }) {
  return (
    <span class="stage-name">
      <span class="swatch" style={{ background: stageColour(index) }} />
      Stage {index + 1}
    </span>
  );
}

export function Stat(props: { label: string; value: string; note?: string }) {
  return (
    <div class="stat">
      <div class="muted">{props.label}</div>
      <strong>{props.value}</strong>
      <div class="muted">{props.note}</div>
    </div>
  );
}

interface TableProps {
  /** A heading that ends in `>` is a column of numbers; an empty one holds buttons. */
  columns: string[];
  rows: ComponentChildren[][];
  /** Needed by rows with buttons, so that an open dialog stays with its row when the list moves. */
  ids?: number[];
  empty?: ComponentChildren;
}

/** With `ids` it is a list, whose rows a phone shows as blocks. */
export function TableCard(props: TableProps) {
  return (
    <div class={props.ids ? "card listing" : "card"}>
      {props.ids ? <Table {...props} /> : <WideTable {...props} />}
    </div>
  );
}

/** On a narrow screen it scrolls by itself, by the keyboard too. */
export function WideTable(props: TableProps) {
  return (
    <div class="sideways" tabIndex={0} role="group" aria-label="Table">
      <Table {...props} />
    </div>
  );
}

export function Table(props: TableProps) {
  if (!props.rows.length) return <p class="empty">{props.empty}</p>;
  const align = props.columns.map((name) => (/(>|^)$/.test(name) ? "number" : undefined));
  const labels = props.columns.map((name) => name.replace(/>$/, ""));
  return (
    <table>
      <thead>
        <tr>
          {labels.map((label, column) => (
            <th class={align[column]}>{label || <span class="visually-hidden">Actions</span>}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {props.rows.map((row, index) => (
          <tr key={props.ids?.[index]}>
            {row.map((cell, column) => (
              <td class={align[column]} data-label={props.ids && labels[column]}>
                {cell}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
