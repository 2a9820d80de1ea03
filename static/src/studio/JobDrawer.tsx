import { useEffect } from "preact/hooks";

import { capitalised } from "../format";
import { JobResult } from "../jobs/JobResult";
import { EventLog, JobStatus } from "../jobs/JobStatus";
import type { ProposalActions } from "../jobs/TuningResults";
import { useJob } from "../jobs/useJob";

interface Props {
  id: number;
  proposals: ProposalActions;
  onEnd: () => void;
  onClose: () => void;
}

export function JobDrawer({ id, proposals, onEnd, onClose }: Props) {
  const live = useJob(id);
  useEffect(() => void (live.job?.state === "succeeded" && onEnd()), [live.job?.state]);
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
        {live.job && <JobResult job={live.job} events={live.events} proposals={proposals} />}
        <EventLog events={live.events} />
      </div>
    </section>
  );
}
