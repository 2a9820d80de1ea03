import { capitalised } from "../format";
import { JobResult } from "../jobs/JobResult";
import { EventLog, JobStatus } from "../jobs/JobStatus";
import { useJob } from "../jobs/useJob";

export function JobDrawer({ id, onClose }: { id: number; onClose: () => void }) {
  const live = useJob(id);
  return (
    <section class="drawer" aria-label="Job">
      <div class="row">
        <h2 class="grow">
          {capitalised(live.job?.kind ?? "job")} {id}
        </h2>
        <a href={`/jobs/${id}/`}>Open as a page</a>
        <button class="quiet" onClick={onClose}>
          Close
        </button>
      </div>
      <div class="stack scrolling" tabIndex={0}>
        <JobStatus live={live} />
        {live.job && <JobResult job={live.job} events={live.events} />}
        <EventLog events={live.events} />
      </div>
    </section>
  );
}
