import { leave, useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { DeleteButton } from "../components/RowActions";
import { kindName, moment, plural } from "../format";
import { counterOf, lengthOf } from "../jobs/History";
import { JobResult } from "../jobs/JobResult";
import { EventLog, JobStatus, Notices } from "../jobs/JobStatus";
import { Setup } from "../jobs/Setup";
import { isActive, useJob } from "../jobs/useJob";
import type { Job, JobSummary } from "../types";

export const rerun = ({ id }: JobSummary) =>
  api<Job>("POST", `jobs/${id}/rerun/`).then((again) => leave(`/jobs/${again.id}/`));

/** An import that fails takes its model along, but the Hub still has it. */
export const canFetchAgain = ({ model, state, params }: JobSummary) =>
  !model && state !== "succeeded" && "hub" in (params as object);

const ON_BUNDLES = ["try", "generate"];

export const canRerun = (job: JobSummary) =>
  (job.kind === "import" ? canFetchAgain(job) : !!job.model || ON_BUNDLES.includes(job.kind)) &&
  !job.read_only &&
  !isActive(job);

export function JobPage({ id }: { id: number }) {
  const live = useJob(id);
  const { job, events } = live;
  const { run, error, busy } = useAction();
  return (
    <div class="stack">
      {job && (
        <div class="row several-lines">
          <h1>
            {kindName(job.kind)}: {job.model_name}
          </h1>
          <span class="grow muted origin-of">
            Job {id}, {moment(job.created_at)}
            {job.read_only && ", shared with you"}
          </span>
          {!isActive(job) && !job.read_only && (
            <DeleteButton
              path={`jobs/${id}/`}
              name={`job ${id}`}
              warning="Its result and its log go with it."
              onChange={() => leave("/jobs/")}
            />
          )}
          {canRerun(job) && (
            <button disabled={busy} onClick={() => run(() => rerun(job))}>
              Run again
            </button>
          )}
          {job.result !== null && (
            <a class="button" href={`/api/v1/jobs/${id}/csv/`}>
              CSV
            </a>
          )}
          <a class="button" href={`/api/v1/jobs/${id}/`} download={`job-${id}.json`}>
            JSON
          </a>
          {job.model && (
            <a class="button" href={`/models/${job.model}/${job.plan ? `?plan=${job.plan}` : ""}`}>
              Open in the studio
            </a>
          )}
        </div>
      )}
      {job && <Setup job={job} />}
      {job && <Resumptions job={job} />}
      {job && <Changes job={job} />}
      <ErrorNotice error={error} />
      <JobStatus live={live} />
      {!job && live.error && <a href="/jobs/">Show all jobs</a>}
      {job && <JobResult job={job} events={events} />}
      <Notices events={events} job={job} />
      <EventLog events={events} />
    </div>
  );
}

function Resumptions({ job }: { job: Job }) {
  const rate = "learning_rate" in job.params ? job.params.learning_rate : undefined;
  const done = lengthOf(job.earlier_history);
  const link = (id: number) => <a href={`/jobs/${id}/`}>job {id}</a>;
  return (
    <>
      {(job.resumes ?? job.earlier_history) && (
        <p class="muted">
          Resumed from {job.resumes ? link(job.resumes) : "a job that was deleted since"}
          {rate !== undefined && `, at a learning rate of ${rate}`}.
          {done > 0 && ` The figures include the ${plural(done, counterOf(job))} done before.`}
          {canRerun(job) && " Run again uses this job's settings from the very start."}
        </p>
      )}
      {job.resumed_by.map((id) => (
        <p class="notice">It was resumed as {link(id)}.</p>
      ))}
    </>
  );
}

function Changes({ job }: { job: Job }) {
  return (
    <>
      {job.plan_changed && job.model && (
        <p class="notice">
          Its plan has been edited or deleted since, so the studio shows other stages.
          {!job.read_only && " A new run uses the plan as it was."}
        </p>
      )}
      {job.model_changed && (
        <p class="notice">
          The model has been given other input shapes or weights since.
          {!job.read_only && " A new run uses those."}
        </p>
      )}
    </>
  );
}
