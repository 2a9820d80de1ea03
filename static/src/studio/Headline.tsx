import { figure, samplesOf } from "../format";
import type { PlanEstimate } from "../types";
import { GenerationSpeed, wait, whole } from "./GenerationEstimate";

/** What an estimate's times are for. */
export const eachOf = ({ batch_size: size }: { batch_size: number }) =>
  size > 1 ? `a batch of ${whole(size)}` : "one sample";

export function Headline(props: { estimate?: PlanEstimate; error?: string; training: boolean }) {
  const { estimate, error } = props;
  const runs = estimate?.throughput && !estimate.stages.some(({ obstacles }) => obstacles.length);
  return (
    <p class="total estimated">
      {!runs ? (
        <span class="muted">
          {estimate && "No estimate until every stage can run."}
          {error && `No estimate. ${error}`}
        </span>
      ) : estimate.generation ? (
        <GenerationSpeed estimate={estimate} brief />
      ) : (
        <>
          <strong>{figure(estimate.throughput!)} samples/s</strong>, {wait(estimate.latency_ms!)}{" "}
          for {eachOf(estimate)}
          <span class="muted">
            {estimate.basis}, for {samplesOf(estimate)}
            {props.training && `; ${Math.round(100 * estimate.bubble!)}% bubble`}
          </span>
        </>
      )}
    </p>
  );
}
