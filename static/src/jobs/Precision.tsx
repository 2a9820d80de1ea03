import { StageName, WideTable } from "../components/basics";
import { small } from "../format";
import type { PrecisionChoice } from "../types";

/** What a job did with the error that it was allowed. */
export function Precision({ choice }: { choice?: PrecisionChoice }) {
  if (!choice) return null;
  const { summary, stages, trials, notes, error, max_error } = choice;
  return (
    <section class="card stack" aria-label="Error spent on speed">
      <h2>Error spent on speed</h2>
      <p class={`notice ${(error ?? 0) > max_error ? "warning" : ""}`}>{summary}</p>
      {trials.length > 0 && (
        <>
          <WideTable
            columns={["Stage", "Runs on", "Precision", "Why"]}
            rows={stages.map(({ target, precision, reason }, index) => [
              <StageName index={index} />,
              target,
              precision,
              reason,
            ])}
          />
          <WideTable
            columns={["Tried", "Cut after", "Measured error>", "Outcome"]}
            rows={trials.map((trial) => [
              trial.targets.join(" + "),
              trial.cuts.join(", ") || "nothing",
              small(trial.error),
              <>
                {trial.reason} {trial.kept && <strong>Kept.</strong>}
              </>,
            ])}
          />
        </>
      )}
      {notes.map((note) => (
        <p class="muted">{note}</p>
      ))}
    </section>
  );
}
