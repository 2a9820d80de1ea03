/** The rows in which jobs are compared. */
import {
  bytes,
  capitalised,
  duration,
  figure,
  kindName,
  milliseconds,
  namedShapes,
  percent,
  samplesOf,
  small,
} from "../format";
import { labelOf } from "../labels";
import type { AutoSplitResult, Benchmark, FederatedResult, Job, TrainingResult } from "../types";
import { factor, wholePercent } from "./Figures";
import { cutsOf, optionText, targetText } from "./setupText";

export type Result = Partial<
  Omit<Benchmark & TrainingResult & FederatedResult & AutoSplitResult, "stages"> & {
    stages: { target: string; replica?: number; worker?: number; peak_memory_bytes?: number }[];
  }
>;

export interface Row {
  name: string;
  cells: (string | undefined)[];
}

type Facts = Record<string, (result: Result, job: Job) => string | undefined>;

export const resultOf = (job: Job) => (job.result ?? {}) as Result;
export const nameOf = (job: Job) => `${kindName(job.kind)} ${job.id}`;
const generates = (result: Result) => !!(result.by_streams ?? result.estimate?.generation);
const anyRate = (result: Result) =>
  result.throughput ?? result.samples_per_second ?? result.estimate?.throughput;
export const rate = (result: Result) => (generates(result) ? undefined : anyRate(result));
export const tokenRate = (result: Result) => (generates(result) ? anyRate(result) : undefined);
const anyLatency = (result: Result) => result.latency_ms?.p50 ?? result.estimate?.latency_ms;
export const latency = (result: Result) => (generates(result) ? undefined : anyLatency(result));
export const basis = (result: Result) => result.basis ?? result.estimate?.basis;
const shown = (value: number | null | undefined, show: (value: number) => string) =>
  value === null || value === undefined ? undefined : show(value);

function proposedCuts(job: Job) {
  const proposal = job.kind === "autosplit" || job.kind === "offload" ? job.result : null;
  return proposal?.stages
    .slice(0, -1)
    .map(({ nodes }, index) => proposal.crossings?.[index]?.after ?? nodes.at(-1));
}

export const cutsText = (job: Job) =>
  job.setup.stages.length ? cutsOf(job).join("\n") || "not split" : undefined;

const SETUP: Facts = {
  Model: (_, job) => job.model_name,
  Plan: (_, job) => job.setup.plan_name ?? undefined,
  "Cut after": (_, job) => cutsText(job),
  "Nodes in each stage": (_, job) => job.setup.stages.map((stage) => stage.node_count).join(" + "),
  Targets: (_, job) =>
    job.setup.stages.map((stage, index) => `${index + 1}. ${targetText(stage)}`).join("\n"),
  "Input shapes": (_, job) => namedShapes(job.input_shapes),
  "Batch size": (result, job) =>
    result.by_streams
      ? undefined
      : (shown(result.batch_size ?? result.estimate?.batch_size, String) ??
        optionText(job, "batch_size")),
  Resumes: (_, job) => shown(job.resumes, (id) => `job ${id}`),
};

const FIGURES: Facts = {
  State: (_, { state }) => (state === "succeeded" ? undefined : capitalised(state)),
  "Proposed cuts, after": (_, job) => proposedCuts(job)?.join("\n"),
  "What crosses each cut": ({ crossings }) =>
    crossings?.map((each) => `${bytes(each.bytes)} a ${each.unit}`).join("\n"),
  Runtimes: (result) =>
    result.stages
      ?.filter(({ target, replica, worker }) => target && !replica && !worker)
      .map(({ target }) => target)
      .join(" → "),
  "Figures are": basis,
  "They rest on": (result, { kind }) =>
    kind === "benchmark" || result.estimate ? samplesOf(result.estimate ?? result) : undefined,
  "Samples a second": (result) => shown(rate(result), figure),
  "New tokens a second": (result) => shown(tokenRate(result), figure),
  "Spread of the rounds": (result) => shown(result.spread, wholePercent),
  "Time lost to other work": (result) => shown(result.interference?.share, wholePercent),
  "Time to the first token": (result) => shown(result.time_to_first_token_ms, milliseconds),
  "Time between tokens, with one stream": (result) =>
    shown(result.by_streams && anyLatency(result), milliseconds),
  Streams: (result) => shown(result.by_streams?.at(-1)?.streams, String),
  "Against unsplit": ({ speedup, baselines, skipped_baselines: skipped }) =>
    shown(
      speedup,
      (ratio) => `${figure(ratio)} ×${baselines?.[0]?.measured_at ? ", measured earlier" : ""}`,
    ) ??
    skipped?.filter(({ name }) => name === "unsplit").map(({ reason }) => `Skipped. ${reason}`)[0],
  "From the runtime": ({ gains }) => shown(gains?.runtime, factor),
  "From fewer bits": ({ gains }) => shown(gains?.precision, factor),
  "From the cut": ({ gains }) => shown(gains?.cut, factor),
  Latency: (result) => shown(latency(result), milliseconds),
  "Latency, p99": (result) => shown(latency(result) && result.latency_ms?.p99, milliseconds),
  "Largest peak memory": ({ stages = [] }) => {
    const peak = Math.max(0, ...stages.map((stage) => stage.peak_memory_bytes ?? 0));
    return peak ? bytes(peak) : undefined;
  },
  "Largest relative error": (result) => shown(result.verification?.max_relative_error, small),
  "Final loss": (result) => shown(result.history?.loss?.at(-1), figure),
  "Final held-out accuracy": (result) => shown(result.history?.val_accuracy?.at(-1), percent),
  Duration: (_, job) => duration(job.seconds),
};

const isFilled = ({ cells }: Row) => cells.some(Boolean);
export const differs = ({ cells }: Row) => new Set(cells.map((cell) => cell ?? "")).size > 1;

const rowsOf = (facts: Facts, jobs: Job[]): Row[] =>
  Object.entries(facts)
    .map(([name, of]) => ({ name, cells: jobs.map((job) => of(resultOf(job), job)) }))
    .filter(isFilled);

export const figureRows = (jobs: Job[]) => rowsOf(FIGURES, jobs);

/** Each option that any of the jobs sets has a row. */
export function setupRows(jobs: Job[]): Row[] {
  const chosen = (part: "data" | "options", text: (job: Job, key: string) => string | undefined) =>
    [...new Set(jobs.flatMap((job) => Object.keys(job.setup[part])))]
      .filter((key) => key !== "batch_size")
      .map((key) => ({
        name: labelOf(key, jobs.find((job) => key in job.setup[part])!.kind) ?? key,
        cells: jobs.map((job) => text(job, key)),
      }));
  return [
    ...rowsOf(SETUP, jobs),
    ...chosen("data", (job, key) => dataText(job, key, jobs)),
    ...chosen("options", optionText),
  ];
}

/** Two uploads may have one name. */
function dataText(job: Job, key: string, jobs: Job[]): string | undefined {
  const idOf = ({ params }: Job) => (params as Record<string, number | string | undefined>)[key];
  const [name, id] = [job.setup.data[key], idOf(job)];
  const isTaken = jobs.some(
    (other) => other.setup.data[key] === name && (idOf(other) ?? id) !== id,
  );
  return isTaken && typeof id === "number" ? `${name} (upload ${id})` : name;
}
