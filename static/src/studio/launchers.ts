import { api, type ApiError } from "../api";
import type { Graph, Job, Plan } from "../types";
import type { Launcher } from "./JobForm";
import type { Reading } from "./ReadingNotice";
import { submitJob } from "./submitJob";
import type { Editor } from "./usePlan";
import { Unsettled } from "./useSaving";
import type { Workload } from "./useWorkload";

const PREVIEWING = "A preview is on screen. Apply or discard it first.";

/**
 * `running` is for jobs that run the plan. `tuning` is for those that take all that they need from
 * their form, and so can start while a preview hides the plan.
 */
export function makeLaunchers(
  graph: Graph,
  plan: Plan,
  reading: Reading,
  { saving, previewing, draft }: Editor,
  workload: Workload,
  onStart: (job: Job) => void,
): Record<"running" | "tuning", Launcher> {
  const show = ({ job, isEarlier }: { job: Job; isEarlier: boolean }) => {
    onStart(job);
    if (isEarlier)
      throw new Error(`Your earlier press had started job ${job.id}. Press again for a new one.`);
  };
  const tuning: Launcher = {
    disabled: !graph.runnable || !!saving.conflict || reading.outdated,
    // A form's command line follows what it takes from outside, too.
    plan: JSON.stringify([saving.revision, previewing && draft.cuts, workload]),
    describe: async (kind, params) => {
      await saving.save();
      return api("POST", "jobs/command/", { kind, plan: plan.id, params });
    },
    start: (kind, params) =>
      saving
        .whileStored((revision) =>
          submitJob({ kind, plan: plan.id, revision, reading: reading.id, params }),
        )
        .then(show, (failure: ApiError) => {
          if (!(failure instanceof Unsettled)) reading.onRefused(failure);
        }),
  };
  const running = previewing ? { ...tuning, disabled: true, obstacle: PREVIEWING } : tuning;
  return { running, tuning };
}
