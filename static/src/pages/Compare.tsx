import { api, type ApiError } from "../api";
import { SERIES } from "../colours";
import { ErrorNotice, Table } from "../components/basics";
import { BarChart, Chart, titled } from "../components/Chart";
import {
  bytes,
  duration,
  figure,
  kindName,
  milliseconds,
  namedShapes,
  shorten,
  small,
  samplesOf,
} from "../format";
import { useLoaded, useQuery } from "../hooks";
import { factor, wholePercent } from "../jobs/Figures";
import { labelOf } from "../labels";
import type { AutoSplitResult, Benchmark, FederatedResult, Job, TrainingResult } from "../types";

const MOST_JOBS = 8;

type Result = Partial<
  Omit<Benchmark & TrainingResult & FederatedResult & AutoSplitResult, "stages"> & {
    stages: { target: string; replica?: number; worker?: number; peak_memory_bytes?: number }[];
  }
>;

const resultOf = (job: Job) => (job.result ?? {}) as Result;
const nameOf = (job: Job) => `${kindName(job.kind)} ${job.id}`;
const generates = (result: Result) => !!(result.by_streams ?? result.estimate?.generation);
const anyRate = (result: Result) =>
  result.throughput ?? result.samples_per_second ?? result.estimate?.throughput;
const rate = (result: Result) => (generates(result) ? undefined : anyRate(result));
const tokenRate = (result: Result) => (generates(result) ? anyRate(result) : undefined);
const anyLatency = (result: Result) => result.latency_ms?.p50 ?? result.estimate?.latency_ms;
const latency = (result: Result) => (generates(result) ? undefined : anyLatency(result));
const basis = (result: Result) => result.basis ?? result.estimate?.basis;
const shown = (value: number | null | undefined, show: (value: number) => string) =>
  value === null || value === undefined ? undefined : show(value);

function optionText(value: unknown): string {
  if (Array.isArray(value)) return value.map(optionText).join(", ");
  const { name, target } = Object(value) as { name?: string; target?: string };
  if (target) return name || target;
  return shorten(typeof value === "string" ? value : (JSON.stringify(value) ?? ""), 80);
}

const FACTS: Record<string, (result: Result, job: Job) => string | undefined> = {
  Model: (_, job) => job.model_name,
  "Input shapes": (_, job) => namedShapes(job.input_shapes),
  Stages: (result) =>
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
  "Batch size": (result) => (result.by_streams ? undefined : shown(result.batch_size, String)),
  "Largest peak memory": ({ stages = [] }) => {
    const peak = Math.max(0, ...stages.map((stage) => stage.peak_memory_bytes ?? 0));
    return peak ? bytes(peak) : undefined;
  },
  "Largest relative error": (result) => shown(result.verification?.max_relative_error, small),
  "Final loss": (result) => shown(result.history?.loss?.at(-1), figure),
  "Final test accuracy": (result) => shown(result.history?.val_accuracy?.at(-1), figure),
  Duration: (_, job) => duration(job.seconds),
};

const differInReading = (a: Job, b: Job) =>
  !!a.model && a.model === b.model && !!a.reading && !!b.reading && a.reading !== b.reading;

function findJob(id: string): Promise<Job | null> {
  return api<Job>("GET", `jobs/${id}/`).catch((failure: ApiError) => {
    if (failure.code !== "not_found") throw failure;
    return null;
  });
}

export function Compare() {
  const [wanted] = useQuery("jobs");
  const ids = [...new Set(wanted.match(/\d+/g))];
  const leftOut = ids.splice(MOST_JOBS);
  const { value: found = [], error } = useLoaded(() => Promise.all(ids.map(findJob)));
  const jobs = found.filter((job) => job !== null);
  const missing = ids.filter((_, index) => found[index] === null);
  const options = [...new Set(jobs.flatMap((job) => Object.keys(job.params)))];
  const rows = [
    ...Object.entries(FACTS).map(([name, of]) => [
      name,
      ...jobs.map((job) => of(resultOf(job), job)),
    ]),
    ...options
      .filter((name) => name !== "batch_size")
      .map((name) => [
        `Option: ${labelOf(name, jobs.find((job) => name in job.params)!.kind) ?? name}`,
        ...jobs.map((job) => optionText((job.params as Record<string, unknown>)[name])),
      ])
      .filter(([, ...cells]) => new Set(cells).size > 1),
  ].filter(([, ...cells]) => cells.some(Boolean));
  const links = jobs.map((job) => <a href={`/jobs/${job.id}/`}>Open job {job.id}</a>);

  const bars = (title: string, of: (result: Result) => number | null | undefined) => {
    const able = jobs.filter((job) => of(resultOf(job)));
    const rows = able.map((job) => ({
      label: `${nameOf(job)} (${basis(resultOf(job))?.split(" ")[0]}${resultOf(job).warning ? ", not trusted" : ""})`,
      value: of(resultOf(job))!,
      colour: colour(job),
    }));
    return able.length > 1 && <BarChart title={title} bars={rows} y={{ autorange: "reversed" }} />;
  };
  const colour = (job: Job) => SERIES[jobs.indexOf(job) % SERIES.length];
  const curves = (title: string, key: string) => {
    const data = jobs
      .map((job) => ({
        name: nameOf(job),
        x0: 1,
        y: resultOf(job).history?.[key],
        line: { color: colour(job) },
      }))
      .filter(({ y }) => y);
    const x = titled("Epoch or round");
    return (
      data.length > 0 && <Chart title={title} data={data} x={x} layout={{ showlegend: true }} />
    );
  };

  return (
    <div class="stack">
      <h1>Compare jobs</h1>
      <ErrorNotice error={error} />
      {leftOut.length > 0 && (
        <p class="notice warning">
          At most {MOST_JOBS} jobs are compared. Left out: {leftOut.join(", ")}.
        </p>
      )}
      {jobs.some((job) => jobs.some((other) => differInReading(job, other))) && (
        <p class="notice">The model was given other input shapes or weights between these jobs.</p>
      )}
      {jobs
        .filter((job) => resultOf(job).warning)
        .map((job) => (
          <p class="notice warning">
            {nameOf(job)}. {resultOf(job).warning}
          </p>
        ))}
      {missing.map((id) => (
        <p class="notice warning">
          Job {id} is left out: it was deleted, or is not shared with you.
        </p>
      ))}
      <div class="card comparison">
        <Table
          columns={["Figure", ...jobs.map(nameOf)]}
          empty="Tick two or more finished jobs in the job list, then choose Compare."
          rows={jobs.length ? [...rows, ["Details", ...links]] : []}
        />
      </div>
      <div class="charts">
        {bars("Samples a second", rate)}
        {bars("New tokens a second", tokenRate)}
        {bars("Latency in milliseconds", latency)}
        {curves("Loss", "loss")}
        {curves("Test accuracy", "val_accuracy")}
      </div>
    </div>
  );
}
