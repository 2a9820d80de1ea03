import { useEffect, useState } from "preact/hooks";

import { ErrorNotice } from "../components/basics";
import { kindName } from "../format";
import { JobResult } from "../jobs/JobResult";
import { EventLog, JobProgress, Notices } from "../jobs/JobStatus";
import type { ProposalActions } from "../jobs/TuningResults";
import { useJob } from "../jobs/useJob";

const SIZES = ["small", "medium", "large"];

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
  const offered = live.job?.model === modelId ? proposals : undefined;
  const [size, setSize] = useState(SIZES.indexOf("medium"));
  const resize = (label: string, to: number) => (
    <button class="quiet" data-repeats disabled={!SIZES[to]} onClick={() => setSize(to)}>
      {label}
    </button>
  );
  return (
    <section class={`drawer ${SIZES[size]}`} aria-label="Job">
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
        {resize("Larger", size + 1)}
        {resize("Smaller", size - 1)}
        <button class="quiet" onClick={onClose}>
          Close
        </button>
      </div>
      <ErrorNotice error={live.job?.error?.detail} />
      <div class="stack scrolling" tabIndex={0}>
        {live.job && <JobResult job={live.job} events={live.events} proposals={offered} />}
        <Notices events={live.events} job={live.job} />
        <EventLog events={live.events} />
      </div>
    </section>
  );
}
