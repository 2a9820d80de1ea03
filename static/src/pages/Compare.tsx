import { api, type ApiError, isSignedOut } from "../api";
import { SERIES } from "../colours";
import { ErrorNotice, NoteList } from "../components/basics";
import { BarChart, Chart, counting } from "../components/Chart";
import { figure, shorten, some } from "../format";
import { usePolling, useQuery, useRefreshed } from "../hooks";
import {
  basis,
  cutsText,
  differs,
  figureRows,
  latency,
  nameOf,
  rate,
  type Result,
  resultOf,
  type Row,
  setupRows,
  tokenRate,
} from "../jobs/comparing";
import { isActive } from "../jobs/useJob";
import type { Job } from "../types";

const MOST_JOBS = 8;

const differInReading = (a: Job, b: Job) =>
  !!a.model && a.model === b.model && !!a.reading && !!b.reading && a.reading !== b.reading;

/** The job, or a sentence that says why it is left out. */
function findJob(id: string): Promise<Job | string> {
  return api<Job>("GET", `jobs/${id}/`).catch((failure: ApiError) => {
    if (isSignedOut(failure) || !failure.code) throw failure;
    const isGone = failure.code === "not_found";
    return `Job ${id} is left out${isGone ? ": it was deleted, or is not shared with you." : `. ${failure.message}`}`;
  });
}

/** A job that is gone makes room for a later one. */
async function findJobs(wanted: string) {
  const ids = [...new Set(wanted.match(/[1-9]\d*/g))];
  const jobs: Job[] = [];
  const leftOut: string[] = [];
  while (ids.length && jobs.length < MOST_JOBS) {
    for (const found of await Promise.all(ids.splice(0, MOST_JOBS - jobs.length).map(findJob))) {
      if (typeof found === "string") leftOut.push(found);
      else jobs.push(found);
    }
  }
  if (ids.length)
    leftOut.push(`At most ${MOST_JOBS} jobs are compared. Left out: ${some(ids, 20)}.`);
  return { jobs, leftOut };
}

export function Compare() {
  const [wanted] = useQuery("jobs");
  const { value, error, reload } = useRefreshed(() => findJobs(wanted));
  const { jobs = [], leftOut = [] } = value ?? {};
  usePolling(reload, jobs.some(isActive));
  const setup = setupRows(jobs);
  const verdict = jobs.length > 1 ? fastestOf(jobs) : "";
  const doubts = jobs.flatMap(doubtAbout);
  return (
    <div class="stack">
      <h1>Compare jobs</h1>
      <ErrorNotice error={error} />
      {leftOut.length > 0 && <NoteList class="notice warning notes" notes={leftOut} />}
      {value && jobs.length < 2 && (
        <p class="card empty">
          A comparison takes two or more jobs. Tick them in the <a href="/jobs/">list of jobs</a>,
          then choose Compare.
        </p>
      )}
      {jobs.length > 1 && (
        <p class="headline">
          {verdict} <span class={verdict && "muted reasons"}>{differencesOf(setup)}</span>
        </p>
      )}
      {jobs.some((job) => jobs.some((other) => differInReading(job, other))) && (
        <p class="notice">The model was given other input shapes or weights between these jobs.</p>
      )}
      {doubts.length > 0 && <NoteList class="notice warning notes" notes={doubts} />}
      <Charts jobs={jobs} />
      {jobs.length > 0 && <Comparison jobs={jobs} setup={setup} />}
    </div>
  );
}

function doubtAbout(job: Job): string[] {
  if (!job.result)
    return [`${nameOf(job)} has no figures to compare. Its state is “${job.state}”.`];
  const { warning } = resultOf(job);
  return warning ? [`${nameOf(job)}. ${warning}`] : [];
}

/** Only jobs of one kind are ranked, and never an estimate against a measurement. */
function fastestOf(jobs: Job[]): string {
  const of = [rate, tokenRate].find((each) => jobs.every((job) => each(resultOf(job))));
  if (!of || jobs.some((job) => job.kind !== jobs[0]!.kind)) return "";
  const [best, next] = jobs.toSorted((a, b) => of(resultOf(b))! - of(resultOf(a))!) as [Job, Job];
  const ratio = of(resultOf(best))! / of(resultOf(next))!;
  const words = [...new Set([best, next].map((job) => basisOf(job).split(",")[0]))].join(
    " against ",
  );
  const bases = words + ([best, next].some((job) => resultOf(job).warning) ? ", not trusted" : "");
  return ratio < 1.05
    ? `${nameOf(best)} and ${nameOf(next)} are about as fast (${bases}).`
    : `${nameOf(best)} has ${figure(ratio)} times the throughput of ${nameOf(next)} (${bases}).`;
}

function differencesOf(setup: Row[]): string {
  const names = setup.filter(differs).map(({ name }) => name);
  return names.length ? `What differs: ${some(names, 6)}.` : "The jobs have the same settings.";
}

const basisOf = (job: Job) =>
  `${basis(resultOf(job))?.split(" ")[0]}${resultOf(job).warning ? ", not trusted" : ""}`;

function Charts({ jobs }: { jobs: Job[] }) {
  const colour = (job: Job) => SERIES[jobs.indexOf(job) % SERIES.length];
  const without = (able: Job[]) => {
    const others = jobs.filter((job) => !able.includes(job)).map(nameOf);
    return others.length ? `no such figure for ${others.join(", ")}` : undefined;
  };
  const cutsDiffer = new Set(jobs.map(cutsText)).size > 1;
  const cutLine = (job: Job) => {
    const cuts = cutsDiffer && cutsText(job)?.replaceAll("\n", ", ");
    return cuts ? `\n${shorten(cuts, 22)}` : "";
  };
  const bars = (title: string, of: (result: Result) => number | null | undefined) => {
    const able = jobs.filter((job) => of(resultOf(job)));
    const rows = able.map((job) => ({
      label: `${nameOf(job)} (${basisOf(job)})${cutLine(job)}`,
      value: of(resultOf(job))!,
      colour: colour(job),
    }));
    return able.length > 1 && <BarChart title={title} note={without(able)} bars={rows} />;
  };
  const curves = (title: string, key: string) => {
    const able = jobs.filter((job) => resultOf(job).history?.[key]);
    const data = able.map((job) => ({
      name: nameOf(job),
      x0: 1,
      y: resultOf(job).history![key]!,
      line: { color: colour(job) },
    }));
    const x = counting("Epoch or round", Math.max(...data.map(({ y }) => y.length)));
    return (
      data.length > 0 && (
        <Chart title={title} note={without(able)} data={data} x={x} layout={{ showlegend: true }} />
      )
    );
  };
  return (
    <div class="charts">
      {bars("Samples a second", rate)}
      {bars("New tokens a second", tokenRate)}
      {bars("Latency in milliseconds", latency)}
      {curves("Loss", "loss")}
      {curves("Held-out accuracy", "val_accuracy")}
    </div>
  );
}

function Comparison({ jobs, setup }: { jobs: Job[]; setup: Row[] }) {
  const line = ({ name, cells }: Row, isMarked: boolean) => (
    <tr class={isMarked ? "differs" : undefined}>
      <th scope="row">{name}</th>
      {cells.map((cell) => (
        <td>{isMarked && cell ? <mark>{cell}</mark> : cell || "–"}</td>
      ))}
    </tr>
  );
  const heading = (text: string) => (
    <tr class="part">
      <th scope="rowgroup" colSpan={jobs.length + 1}>
        {text}
      </th>
    </tr>
  );
  return (
    <div class="card comparison" tabIndex={0} role="group" aria-label="Comparison">
      <table style={{ "--jobs": jobs.length }}>
        <thead>
          <tr>
            <td />
            {jobs.map((job) => (
              <th scope="col">
                <a href={`/jobs/${job.id}/`}>{nameOf(job)}</a>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {heading(setup.some(differs) ? "What ran, with differences marked" : "What ran")}
          {setup.map((row) => line(row, differs(row)))}
        </tbody>
        <tbody>
          {heading("Results")}
          {figureRows(jobs).map((row) => line(row, false))}
        </tbody>
      </table>
    </div>
  );
}
