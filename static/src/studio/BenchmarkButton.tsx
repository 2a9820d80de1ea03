import { textOf } from "../components/Form";
import { fieldFor } from "../components/OptionField";
import { JobButton, type Launcher } from "./JobForm";
import { MaxErrorField } from "./MaxErrorField";
import { orBatchOf } from "./useWorkload";

const Field = fieldFor("benchmark");

interface Props {
  launcher: Launcher;
  /** For a model that generates: what the estimates are for. Empty fields take these. */
  planned?: { context?: number; streams?: number };
  /** For any other model, likewise. */
  batchSize?: number;
}

export function BenchmarkButton({ launcher, planned, batchSize }: Props) {
  const button = { kind: "benchmark", label: "Benchmark", launcher } as const;
  if (!planned)
    return (
      <JobButton {...button} extra={orBatchOf(batchSize)}>
        <p class="muted">Runs the stages as a pipeline, beside the unsplit model.</p>
        <div class="fields">
          <Field name="batch_size" placeholder={`${batchSize ?? 1}`} />
          <Field name="seconds" />
          <Field name="baselines" />
          <Field name="sweep" placeholder="Such as 2, 8, 32" />
        </div>
        <Field name="remeasure" />
        <MaxErrorField kind="benchmark" />
      </JobButton>
    );
  const streams = planned.streams ?? 1;
  const extra = (values: FormData) => ({
    streams: textOf(values, "streams") || streams,
    context: textOf(values, "context") || planned.context,
  });
  return (
    <JobButton {...button} extra={extra}>
      <p class="muted">
        Generates beside the unsplit model, doubling the streams from 1 to the most that you give.
        With a context, the caches are then filled that far, to measure the memory.
      </p>
      <div class="fields">
        <Field name="prompt_tokens" placeholder="64" />
        <Field name="new_tokens" placeholder="64" />
        <Field name="streams" hint=" at most" placeholder={`${streams}`} />
        <Field name="context" hint=" to fill" placeholder={planned.context?.toString()} />
        <Field name="seconds" />
      </div>
      <MaxErrorField kind="benchmark" />
    </JobButton>
  );
}
