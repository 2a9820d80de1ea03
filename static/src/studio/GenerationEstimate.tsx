import { bytes, figure, milliseconds } from "../format";
import type { Estimate, StageEstimate } from "../types";

const whole = (value: number) => value.toLocaleString("en");
const wait = (ms: number) => (ms < 1000 ? milliseconds(ms) : `${figure(ms / 1000)} s`);

/** For an estimate that has `generation`. */
export function GenerationSpeed({ estimate }: { estimate: Estimate }) {
  const { streams, prompt_tokens, tokens_per_second, time_to_first_token_ms } =
    estimate.generation!;
  return (
    <>
      <strong>{figure(estimate.throughput!)} tokens/s</strong>
      {streams > 1 && ` over ${streams} streams, ${figure(tokens_per_second)} for one alone`}
      <span class="first-token">
        {" "}
        First token after {wait(time_to_first_token_ms)}, for a prompt of {whole(prompt_tokens)}
      </span>{" "}
      <span class="muted">
        {estimate.basis}, on one core a stage unless its {estimate.warnings && "machine or "}target
        has more
      </span>
    </>
  );
}

/** For a stage that has `generation`. */
export function memoryParts({ generation, memory_bytes }: StageEstimate) {
  const { held_weight_bytes: weights, cache_bytes: caches } = generation!;
  const rest = memory_bytes - weights - caches;
  return `${bytes(weights)} weights, ${bytes(caches)} caches, ${bytes(rest)} to load and run`;
}
