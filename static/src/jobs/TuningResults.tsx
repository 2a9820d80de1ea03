import { useLayoutEffect } from "preact/hooks";

import { leave, useAction } from "../actions";
import { api } from "../api";
import { PIPELINE } from "../colours";
import { ErrorNotice, StageName, Table, TableCard } from "../components/basics";
import { Chart, counting, titled } from "../components/Chart";
import { bytes, figure, milliseconds, plural, some, samplesOf } from "../format";
import { EstimateWarnings } from "../studio/EstimateWarnings";
import { GenerationSpeed } from "../studio/GenerationEstimate";
import { HERE, HERE_LABEL } from "../studio/MachineTicks";
import type {
  AutoSplitResult,
  Crossing,
  Job,
  OffloadResult,
  Plan,
  Stage,
  StageEstimate,
} from "../types";
import { Warning } from "./Figures";
import { Precision } from "./Precision";

/** In the studio, a proposal is shown in place of the plan until it is applied or closed. */
export interface ProposalActions {
  preview: (stages: Stage[] | null) => void;
  /** The preview's stages, with what they keep of the plan. */
  shown: () => Stage[];
  /** Saves the plan that is being edited, before its page is left. */
  save: () => Promise<void>;
}

interface Props {
  job: Job;
  proposal: (AutoSplitResult | OffloadResult) & Partial<AutoSplitResult & OffloadResult>;
  actions?: ProposalActions;
}

const heldBy = ({ generation }: StageEstimate) =>
  generation ? [bytes(generation.held_weight_bytes), bytes(generation.cache_bytes)] : [];

function Sent({ crossing }: { crossing?: Crossing }) {
  if (!crossing) return null;
  return (
    <span title={crossing.contents}>
      {bytes(crossing.bytes)} a {crossing.unit}
    </span>
  );
}

export function ProposalResult({ job, proposal, actions }: Props) {
  const { estimate, crossings, curve, fit, machines, transfers, measured = [] } = proposal;
  const { generation } = estimate;
  // A plan file may leave a stage's target open, and a proposal never does.
  const stages = proposal.stages as Stage[];
  const saving = useAction();
  useLayoutEffect(() => (actions?.preview(stages), () => actions?.preview(null)), [job.id]);
  const saveAsNew = () =>
    saving.run(async () => {
      await actions?.save();
      const plan = await api<Plan>("POST", "plans/", {
        model: job.model,
        name: `From job ${job.id}`,
        stages: actions?.shown() ?? stages,
      });
      await leave(`/models/${job.model}/?plan=${plan.id}`);
    });
  const lowered = (index: number) => {
    const stage = proposal.precision?.stages[index];
    return stage?.speedup ? stage.precision : undefined;
  };
  const endOf = ({ nodes, transfer }: Stage, index: number) => {
    if (index === stages.length - 1) return "the last node";
    return `${crossings?.[index]?.after ?? nodes.at(-1)}${transfer ? `, sent as ${transfer}` : ""}`;
  };
  const proof = proposal.proven_optimal
    ? "Proven optimal under the cost model."
    : "The best that was found; not proven optimal.";
  const places = crossings?.map(({ after }) => after) ?? [];
  return (
    <div class="stack">
      <div class="row">
        {generation ? (
          <p class="headline grow total">
            {plural(stages.length, "stage")}, for a context of{" "}
            {generation.context.toLocaleString("en")}: <GenerationSpeed estimate={estimate} />
          </p>
        ) : (
          <p class="headline grow">
            {plural(stages.length, "stage")}: {figure(estimate.throughput!)} samples/s and{" "}
            {milliseconds(estimate.latency_ms!)} in batches of {estimate.batch_size},{" "}
            {estimate.basis}, for {samplesOf(estimate)}. {curve && !proposal.faster && proof}
          </p>
        )}
        {job.model && !job.read_only && (
          <button disabled={saving.busy} onClick={saveAsNew}>
            Save as a new plan
          </button>
        )}
      </div>
      <ErrorNotice error={saving.error} />
      {places.length > 0 && (
        <p>
          Cut after <strong>{some(places, 4)}</strong>. {proposal.faster?.summary}
        </p>
      )}
      {proposal.unsplit && (
        <p class="muted">
          Unsplit:{" "}
          {proposal.unsplit
            .map(
              ({ target, throughput, latency_ms }) =>
                `${figure(throughput)} samples/s and ${milliseconds(latency_ms)} on ${target}`,
            )
            .join("; ")}
          .
        </p>
      )}
      {fit && <p class={`notice fit ${fit.fits ? "" : "warning"}`}>{fit.summary}</p>}
      {transfers && <p class="notice">{transfers.summary}</p>}
      <EstimateWarnings estimate={estimate} />
      {proposal.advice.map((sentence) => (
        <p class="notice warning">{sentence}</p>
      ))}
      {proposal.left_on_fallback?.map(({ reason, nodes }) => (
        <p class="notice">
          {some(nodes, 6)}: left on the fallback, as {reason}.
        </p>
      ))}
      {machines && (
        <TableCard
          columns={["Machine", "Runs", "Why"]}
          rows={machines.map(({ name, stage, reason }) => [
            name === HERE ? HERE_LABEL : name,
            stage === null ? "left out" : <StageName index={stage} />,
            reason,
          ])}
        />
      )}
      <div class="charts">
        {curve && curve.length > 0 && (
          <Chart
            title="Throughput by stage count"
            note={`estimated, with a ${machines ? "machine" : "core or device"} for each`}
            wide
            height={170}
            data={[
              {
                mode: "lines+markers",
                x: curve.map((point) => point.stages),
                y: curve.map((point) => point.throughput),
                line: { color: PIPELINE },
              },
            ]}
            x={counting("Stages", curve.at(-1)!.stages)}
            y={{
              ...titled(generation ? "Tokens a second" : "Samples a second"),
              rangemode: "tozero",
            }}
          />
        )}
        <div class="card chart wide">
          <Table
            columns={[
              "Stage",
              "Target",
              "Ends after",
              ...(crossings ? ["Sends>"] : []),
              ...(generation ? ["A token>", "Weights>", "Caches>"] : ["Time>"]),
              "Memory>",
            ]}
            rows={stages.map((stage, index) => [
              <StageName index={index} />,
              <>
                {stage.custom?.name ?? stage.target}
                {lowered(index) && <strong> in {lowered(index)}</strong>}
                {fit?.lossy.some((each) => each.stage === index) && <strong> lossy</strong>}
              </>,
              endOf(stage, index),
              ...(crossings ? [<Sent crossing={crossings[index]} />] : []),
              milliseconds(estimate.stages[index]!.time_ms!),
              ...heldBy(estimate.stages[index]!),
              bytes(estimate.stages[index]!.memory_bytes),
            ])}
          />
        </div>
      </div>
      <Precision choice={proposal.precision} />
      <Warning text={proposal.warning} />
      {measured.length > 0 && (
        <TableCard
          columns={["Cut after", "Figures are", "Samples a second>", "Latency>", "Outcome"]}
          rows={measured.map((trial) => [
            trial.cuts.join(", ") || "nothing",
            trial.basis,
            figure(trial.throughput),
            milliseconds(trial.latency_ms),
            trial.kept ? "kept" : "slower",
          ])}
        />
      )}
    </div>
  );
}
