import { StageName, Stat, TableCard } from "../components/basics";
import { percent, plural, small } from "../format";
import type { ComparedTensor, GenerationProof, Verification } from "../types";

const TEXTS = {
  given: "your text",
  sample: "Stagecut's sample text",
  seeded: "seeded token ids",
};
// Results of the first release have no summary, and name no measure. Only int8 had this limit.
const INT8_TOLERANCE = 0.25;

function measureOf(tolerance: number): string {
  return tolerance === INT8_TOLERANCE ? "root mean square" : "largest";
}

export function verdict(check: Verification): string {
  return (
    check.summary ??
    `Verified against ${check.reference}, on ${check.inputs} inputs. The ` +
      `${measureOf(check.relative_tolerance)} error in ${plural(check.tensors.length, "tensor")} ` +
      `is at most ${small(check.max_relative_error)} of the tensor's own scale, and the limit is ` +
      `${small(check.relative_tolerance)}.`
  );
}

/** For a lossy plan. Of an exact one, the verdict says all. */
export function GenerationFigures({ proof }: { proof: GenerationProof }) {
  const { quality, near_ties: ties } = proof;
  const perplexity = quality?.perplexity;
  const choices = proof.lossy.length ? `with ${proof.lossy.join(", ")}` : "as in the unsplit model";
  return (
    <div class="card stats">
      <Stat
        label="Same greedy tokens"
        value={`${proof.same_tokens} of ${proof.tokens}`}
        note={ties ? `and ${plural(ties, "tie")} within the tolerance` : choices}
      />
      {quality && (
        <Stat
          label="Same top token"
          value={percent(quality.agreement)}
          note={`of ${quality.is_cut ? "the first " : ""}${plural(quality.tokens, "token")} of ${TEXTS[proof.text]}`}
        />
      )}
      {perplexity && (
        <Stat
          label="Change in perplexity"
          value={`${perplexity.change < 0 ? "−" : "+"}${(100 * Math.abs(perplexity.change)).toFixed(2)}%`}
          note={`from ${perplexity.unsplit.toFixed(2)} unsplit to ${perplexity.split.toFixed(2)}; lower is better`}
        />
      )}
    </div>
  );
}

/** Of a stage's state, only the tensor that is furthest off has a row. */
function folded(tensors: ComparedTensor[]): ComparedTensor[] {
  const badness = (tensor: ComparedTensor) =>
    (tensor.passed ? 0 : 1e9) + (tensor.relative_error ?? 0);
  return [...new Set(tensors.map(({ stage }) => stage))].flatMap((stage) => {
    const own = tensors.filter((tensor) => tensor.stage === stage);
    const state = own
      .filter(({ role }) => role === "state")
      .sort((a, b) => badness(b) - badness(a));
    const [worst] = state;
    const id = `${worst?.id}, the worst of ${state.length}`;
    const rest = own.filter(({ role }) => role !== "state");
    return worst ? [...rest, state.length > 1 ? { ...worst, id } : worst] : rest;
  });
}

export function VerificationTable({ verification }: { verification: Verification }) {
  return (
    <TableCard
      columns={[
        ...["From", "Tensor", "Role", "Largest value>", "Largest error>"],
        ...["Judged by", "Relative>", "Limit>", "Check>"],
      ]}
      rows={folded(verification.tensors).map((tensor) => [
        <StageName index={tensor.stage} />,
        tensor.id,
        <span class="nowrap">{tensor.role}</span>,
        small(tensor.scale),
        small(tensor.max_abs_error),
        `${tensor.measure ?? measureOf(tensor.tolerance)} error`,
        small(tensor.relative_error),
        small(tensor.tolerance),
        <span class={`badge ${tensor.passed ? "succeeded" : "failed"}`}>
          {tensor.passed ? "Matches" : "Differs"}
        </span>,
      ])}
    />
  );
}
