import { figure, milliseconds } from "../format";
import type { Estimate } from "../types";

export const whole = (value: number) => value.toLocaleString("en");
export const wait = (ms: number) => (ms < 1000 ? milliseconds(ms) : `${figure(ms / 1000)} s`);

/** For an estimate that has `generation`. It is `brief` beside stages that name their cores. */
export function GenerationSpeed({ estimate, brief }: { estimate: Estimate; brief?: boolean }) {
  const { streams, prompt_tokens, tokens_per_second, time_to_first_token_ms } =
    estimate.generation!;
  return (
    <>
      <strong>{figure(estimate.throughput!)} tokens/s</strong>
      {streams > 1 && ` over ${streams} streams, ${figure(tokens_per_second)} for one`}
      <span class="first-token">
        {" "}
        First token after {wait(time_to_first_token_ms)}, for a prompt of {whole(prompt_tokens)}
      </span>{" "}
      <span class="muted">
        {estimate.basis}
        {!brief &&
          `, on one core a stage unless its ${estimate.warnings ? "machine or " : ""}target has more`}
      </span>
    </>
  );
}
