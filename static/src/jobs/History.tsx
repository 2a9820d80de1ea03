/** The figures of each epoch or round, with those from before a job was resumed. */
import { NEUTRAL } from "../colours";
import { Table } from "../components/basics";
import { bytes, capitalised, figure, percent } from "../format";
import type { Job } from "../types";

export type History = Record<string, (number | null)[]>;

const MOST_ROWS = 200;
const NAMES: Record<string, string> = {
  examples: "samples",
  dropped: "dropped out",
  non_finite: "not finite",
};

export const lengthOf = (history?: History | null) => Object.values(history ?? {})[0]?.length ?? 0;
export const counterOf = (job: Job) => (job.kind === "federate" ? "round" : "epoch");

export const figureName = (key: string, job: Job) =>
  NAMES[key] ??
  key.replace(/^val_/, job.kind === "federate" ? "test " : "validation ").replaceAll("_", " ");

/** One that was run again after a restart replaces its first try. */
export function historySoFar(job: Job, told: [number, Record<string, number | null>][]): History {
  const history = structuredClone(job.earlier_history ?? {});
  for (const [number, values] of told) {
    for (const [name, value] of Object.entries(values)) (history[name] ??= [])[number - 1] = value;
  }
  return history;
}

/** For a chart's layout: a shade over what earlier jobs did. */
export function earlierShade(job: Job, from: number) {
  const done = lengthOf(job.earlier_history);
  if (!done) return {};
  const box = { type: "rect", x0: from, x1: done, yref: "paper", y0: 0, y1: 1, layer: "below" };
  const look = { fillcolor: `${NEUTRAL}30`, line: { width: 0 } };
  return { shapes: [{ ...box, ...look, name: "before resuming", showlegend: true }] };
}

function cell(key: string, value?: number | null): string {
  if (value === null || value === undefined) return "–";
  if (key.startsWith("bytes_")) return bytes(value);
  if (key.endsWith("accuracy")) return percent(value);
  return Number.isInteger(value) ? value.toLocaleString("en") : figure(value);
}

export function HistoryTable({ job, history }: { job: Job; history: History }) {
  const [length, earlier] = [lengthOf(history), lengthOf(job.earlier_history)];
  if (!length) return null;
  const [keys, counter] = [Object.keys(history), counterOf(job)];
  const first = Math.max(0, length - MOST_ROWS);
  const rows = Array.from({ length: length - first }, (_, row) => first + row).map((index) => [
    index + 1,
    ...(earlier ? [index < earlier ? "before resuming" : "in this job"] : []),
    ...keys.map((key) => cell(key, history[key]![index])),
  ]);
  const columns = [
    counter,
    ...(earlier ? ["Ran"] : []),
    ...keys.map((key) => `${figureName(key, job)}>`),
  ];
  return (
    <div class="card stack">
      <div class="scrolled sideways" tabIndex={0} role="group" aria-label={`Each ${counter}`}>
        <Table columns={columns.map(capitalised)} rows={rows} />
      </div>
      {first > 0 && (
        <p class="muted">
          These are the last {MOST_ROWS}. The CSV file of a job that has succeeded holds all.
        </p>
      )}
    </div>
  );
}
