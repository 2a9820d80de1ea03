import { StageName, Table } from "../components/basics";
import { figure, milliseconds, percent, plural, shape, small } from "../format";
import type { Job, Predictions, UnsplitAnswer } from "../types";

export const PICTURE = /\.(jpe?g|png|gif|webp|bmp)$/i;

/** What a bundle answered, beside the unsplit model. */
export function Answer({ job, result }: { job: Job & { kind: "try" }; result: Predictions }) {
  const picture = PICTURE.test(job.params.file ?? "") ? job.artifacts[0]?.url : undefined;
  return <Answered result={result} picture={picture} />;
}

export function Answered({ result, picture }: { result: Predictions; picture?: string }) {
  const { samples, unsplit, stages = [] } = result;
  const [timed] = stages;
  return (
    <div class="stack answer">
      <p class="headline">{headline(result)}</p>
      <div class="panels">
        {picture && <img src={picture} alt={samples[0]} />}
        <Side title="Split model" samples={samples} answers={result} />
        {unsplit && <Side title="Unsplit model" samples={samples} answers={unsplit} />}
        {timed && (
          <div class="stack">
            <h3>Time of each stage</h3>
            <Table
              columns={["Stage", "Target", "Time>"]}
              rows={stages.map(({ target, time_ms }, index) => [
                <StageName index={index} />,
                target,
                milliseconds(time_ms),
              ])}
            />
            <span class="muted">
              Measured on the worker, for {plural(timed.batch_size, "sample")}: the median of{" "}
              {plural(timed.calls, "call")}, without links or slower devices.
            </span>
          </div>
        )}
      </div>
    </div>
  );
}

function headline({ predictions, unsplit, accuracy }: Predictions): string {
  const tops = (all = predictions) => all?.map(([best]) => best!.label) ?? [];
  const [ours, theirs] = [tops(), unsplit?.predictions ? tops(unsplit.predictions) : []];
  const same = theirs.filter((label, index) => label === ours[index]).length;
  const error = unsplit?.relative_error ?? null;
  const sentences = [
    ours.length === 1 && `The split model answers “${ours[0]}”.`,
    theirs.length === 1 && (same ? "So does the unsplit one." : `Unsplit, it is “${theirs[0]}”.`),
    theirs.length > 1 && `The top answers agree on ${same} of ${plural(theirs.length, "sample")}.`,
    accuracy !== undefined && `By their labels, ${percent(accuracy)} are right.`,
    error === 0 && "The outputs are equal.",
    error && `The outputs differ by up to ${small(error)} of their largest value.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function Side(props: { title: string; samples: string[]; answers: Predictions | UnsplitAnswer }) {
  const { predictions, outputs } = props.answers;
  const score = ({ label, score }: { label: string; score: number }) => (
    <span class="score">
      <meter value={score} aria-label={`Score of ${label}`} />
      {percent(score)}
    </span>
  );
  return (
    <section class="stack" aria-label={props.title}>
      <h3>{props.title}</h3>
      {predictions?.length === 1 ? (
        <Table
          columns={["Class", "Score"]}
          rows={predictions[0]!.map((each) => [each.label, score(each)])}
        />
      ) : predictions ? (
        <Table
          columns={["Sample", "Class", "Score>"]}
          rows={predictions.map(([best], index) => [
            props.samples[index],
            best!.label,
            percent(best!.score),
          ])}
        />
      ) : (
        <Table
          columns={["Output", "First values"]}
          rows={outputs.map(({ name, shape: sizes, first_values }) => [
            `${name} (${shape(sizes)})`,
            first_values
              .map((value) => (typeof value === "number" ? figure(value) : value))
              .join(", "),
          ])}
        />
      )}
    </section>
  );
}
