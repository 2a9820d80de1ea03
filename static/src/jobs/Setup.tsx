import { stageColour } from "../colours";
import { plural, some } from "../format";
import type { Job, JobSummary } from "../types";
import { choicesOf, cutsOf, cutText, targetText } from "./setupText";

/** What a job ran, whatever has become of its plan and data since. */
export function Setup({ job }: { job: Job }) {
  const { plan_name: plan, stages } = job.setup;
  const facts = [...(plan ? [["Plan", plan]] : []), ...choicesOf(job)];
  if (!facts.length && !stages.length) return null;
  return (
    <section class="card stack setup" aria-label="What ran">
      {facts.length > 0 && (
        <p class="setup-facts">
          {facts.map(([label, text]) => (
            <span>
              <span class="muted">{label}:</span> {text}{" "}
            </span>
          ))}
        </p>
      )}
      {stages.length > 0 && (
        <ol class="setup-stages">
          {stages.map((stage, index) => (
            <li style={{ "--stage": stageColour(index) }}>
              <strong>Stage {index + 1}</strong> on {targetText(stage)}
              <div class="muted">
                {plural(stage.node_count, "node")}
                {stage.cut ? ", cut after " : stages.length > 1 ? ", to the end" : ", not split"}
                {stage.cut && <span class="setup-cut">{cutText(stage)}</span>}
              </div>
            </li>
          ))}
        </ol>
      )}
    </section>
  );
}

/** The same for a row of a list. */
export function BriefSetup({ job }: { job: JobSummary }) {
  const targets = job.setup.stages.map(targetText);
  const where = new Set(targets).size === 1 ? targets[0] : targets.join(" → ");
  const cuts = cutsOf(job);
  const choices = choicesOf(job).map(([label, text]) => `${label}: ${text}`);
  if (!targets.length && !choices.length) return null;
  return (
    <div class="brief-setup">
      {targets.length > 0 && (
        <div>
          {cuts.length ? `Cut after ${some(cuts, 4)}` : "Not split"}, on {where}
        </div>
      )}
      <div class="muted">{choices.join(" · ")}</div>
      {job.resumes && (
        <div class="muted">
          Resumes <a href={`/jobs/${job.resumes}/`}>job {job.resumes}</a>
        </div>
      )}
    </div>
  );
}
