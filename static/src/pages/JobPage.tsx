import { capitalised, moment } from "../format";
import { JobResult } from "../jobs/JobResult";
import { EventLog, JobStatus } from "../jobs/JobStatus";
import { useJob } from "../jobs/useJob";

export function JobPage({ id }: { id: number }) {
  const live = useJob(id);
  const { job, events } = live;
  return (
    <div class="stack">
      {job && (
        <div class="row">
          <h1>
            {capitalised(job.kind)}: {job.model_name}
          </h1>
          <span class="grow muted">
            Job {job.id}, {moment(job.created_at)}
          </span>
          {job.model && (
            <a class="button" href={`/models/${job.model}/${job.plan ? `?plan=${job.plan}` : ""}`}>
              Open in the studio
            </a>
          )}
          <a class="button" href={`/api/v1/jobs/${job.id}/`} download={`job-${job.id}.json`}>
            JSON
          </a>
        </div>
      )}
      <JobStatus live={live} />
      {job && <JobResult job={job} events={events} />}
      <EventLog events={events} />
    </div>
  );
}
