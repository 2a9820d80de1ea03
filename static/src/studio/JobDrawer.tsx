import { useEffect, useState } from "preact/hooks";

import { ErrorNotice } from "../components/basics";
import { kindName } from "../format";
import { JobResult } from "../jobs/JobResult";
import { EventLog, JobProgress, Notices } from "../jobs/JobStatus";
import type { ProposalActions } from "../jobs/TuningResults";
import { useJob } from "../jobs/useJob";

interface Props {
  id: number;
  modelId: number;
  proposals: ProposalActions;
  onEnd: () => void;
  onClose: () => void;
}

export function JobDrawer({ id, modelId, proposals, onEnd, onClose }: Props) {
  const live = useJob(id);
  useEffect(() => void (live.job?.state === "succeeded" && onEnd()), [live.job?.state]);
  const [size, setSize] = useState<"small" | "medium" | "large">("medium");
  return (
    <section class={`drawer ${size}`} aria-label="Job">
      <div class="row">
        <h2>
          {kindName(live.job?.kind ?? "job")} {id}
        </h2>
        <div class="grow">
          <JobProgress live={live} />
        </div>
        <a class="button quiet" href={`/jobs/${id}/`}>
          Open as a page
        </a>
        <button
          class="quiet"
          data-repeats
          disabled={size === "large"}
          onClick={() => setSize(size === "small" ? "medium" : "large")}
        >
          Larger
        </button>
        <button
          class="quiet"
          data-repeats
          disabled={size === "small"}
          onClick={() => setSize(size === "large" ? "medium" : "small")}
        >
          Smaller
        </button>
        <button class="quiet" onClick={onClose}>
          Close
        </button>
      </div>
      <ErrorNotice error={live.job?.error?.detail} />
      <div class="stack scrolling" tabIndex={0}>
        {live.job && (
          <JobResult
            job={live.job}
            events={live.events}
            proposals={live.job.model === modelId ? proposals : undefined}
          />
        )}
        <Notices events={live.events} />
        <EventLog events={live.events} />
      </div>
    </section>
  );
}
