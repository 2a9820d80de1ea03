import { stageColour } from "../colours";
import { StageName } from "../components/basics";
import { bytes, count, figure, milliseconds, plural, shape, shorten, samplesOf } from "../format";
import { CompressedInputNotice } from "../jobs/Transfers";
import type {
  ClientCosts,
  Placement,
  PlanEstimate,
  SplitChoices,
  SplitEstimate,
  StageMemory,
} from "../types";
import { placeStage, removeCut, sendCut, type Transfer } from "./draft";
import { GenerationSpeed, memoryParts } from "./GenerationEstimate";
import { differences, identity, newerThan, type Targets } from "./targets";
import { TargetSelect } from "./TargetSelect";
import type { Editor } from "./usePlan";
import type { Conversations, Workload } from "./useWorkload";
import { BatchFields, ConversationFields } from "./WorkloadFields";

interface Props {
  editor: Editor;
  estimate?: PlanEstimate;
  estimateError?: string;
  /** For a language model. */
  usual?: Conversations;
  targets: Targets;
  workload: Workload;
  onWorkload: (workload: Workload) => void;
  onReveal: (node: string) => void;
}

/** What sets the throughput: a link carries other batches while a stage computes. */
const periodOf = (stage: PlanEstimate["stages"][number]) => stage.period_ms ?? stage.time_ms ?? 0;

export function StagePanel(props: Props) {
  const { editor, estimate, estimateError, targets, workload, onWorkload, onReveal } = props;
  const { draft } = editor;
  const rival = estimate?.traffic?.compressed_input;
  const slowest = Math.max(...(estimate?.stages.map(periodOf) ?? []));
  return (
    <section class="stages" aria-label="Stages">
      <p class="total estimated">
        {estimate?.throughput && !estimate.stages.some(({ obstacles }) => obstacles.length) ? (
          estimate.generation ? (
            <GenerationSpeed estimate={estimate} />
          ) : (
            <>
              <strong>{figure(estimate.throughput)} samples/s</strong>,{" "}
              {milliseconds(estimate.latency_ms!)}
              <span class="muted">
                {estimate.basis}, for {samplesOf(estimate)}
                {workload.training && `; ${Math.round(100 * estimate.bubble!)}% bubble`}
              </span>
            </>
          )
        ) : (
          <span class="muted">
            {estimate && "No estimate until every stage can run."}
            {estimateError && `No estimate. ${estimateError}`}
          </span>
        )}
      </p>
      {props.usual ? (
        <ConversationFields workload={workload} onWorkload={onWorkload} usual={props.usual} />
      ) : (
        <BatchFields workload={workload} onWorkload={onWorkload} />
      )}
      {workload.federated && estimate?.client && <ClientNotice client={estimate.client} />}
      {draft.targets.map((target, index) => {
        const stage = estimate?.stages[index];
        return (
          <fieldset class="contents" disabled={editor.previewing}>
            <div class="stage" style={{ borderLeftColor: stageColour(index) }}>
              <div class="row">
                <strong class="grow">
                  <StageName index={index} />
                </strong>
                <TargetSelect
                  aria-label={`Target of stage ${index + 1}`}
                  targets={targets}
                  inPlan={draft.targets}
                  placement={target}
                  onPick={(picked) => editor.commit(placeStage(draft, index, picked))}
                />
              </div>
              <OlderCopy editor={editor} placement={target} targets={targets} />
              <div class="muted estimated">
                {stage &&
                  `${plural(stage.node_count, "node")}, ${count(stage.flops)} FLOPs, ${bytes(stage.memory_bytes)} of memory`}
                {stage && target.target === "auto" && `, on ${stage.target}`}
                {stage?.generation && <div class="memory-parts">{memoryParts(stage)}</div>}
                {stage?.memory && !stage.generation && <MemoryParts memory={stage.memory} />}
              </div>
              {stage?.time_ms && !stage.obstacles.length && (
                <div class="row estimated">
                  <div class="meter grow">
                    <div
                      style={{
                        width: `${(100 * periodOf(stage)) / slowest}%`,
                        background: stageColour(index),
                      }}
                    />
                  </div>
                  <span class="time">
                    {milliseconds(periodOf(stage))}
                    {stage.generation && " a token"}
                  </span>
                </div>
              )}
              {stage?.time_ms &&
                !stage.obstacles.length &&
                stage.time_ms > 1.05 * periodOf(stage) && (
                  <div class="muted estimated">
                    {milliseconds(stage.time_ms)} in all: transfers overlap computing
                  </div>
                )}
              {stage?.generation && !stage.fits && (
                <p class="notice error">
                  This is over the target's memory limit of {bytes(stage.memory_limit!)}. Lower the
                  context or streams, or let auto-split find what fits.
                </p>
              )}
              {stage && !stage.generation && !stage.fits && (
                <p class="notice error">
                  This is over the target's memory limit of {bytes(stage.memory_limit!)}. Most goes
                  to{" "}
                  <NodeLinks nodes={stage.heaviest.map(({ node }) => node)} onReveal={onReveal} />.
                  {stage.heaviest[0]?.fits_alone === false &&
                    " The first does not fit on its own; a dense layer can be sliced in its details."}
                </p>
              )}
              {stage?.obstacles.map(({ reason, nodes }) => (
                <p class="notice error">
                  This target cannot run <NodeLinks nodes={nodes} onReveal={onReveal} />: {reason}.
                </p>
              ))}
            </div>
            {index < draft.cuts.length && (
              <Crossing
                index={index}
                split={estimate?.splits[index]}
                choices={estimate?.traffic?.splits[index]}
                transfer={draft.transfers[index]}
                training={workload.training}
                generates={!!props.usual}
                onTransfer={(transfer) => editor.commit(sendCut(draft, index, transfer))}
                onRemove={() => editor.commit(removeCut(draft, index))}
              />
            )}
          </fieldset>
        );
      })}
      {/* Below a language model's stages, so that its caches stay in sight. */}
      {estimate?.stages.map(
        ({ generation, memory }, index) =>
          generation &&
          memory && (
            <div class="muted estimated process-memory" title={RUNTIME}>
              Stage {index + 1}: {asProcess(memory)}
            </div>
          ),
      )}
      {rival && (
        <div class="estimated">
          <CompressedInputNotice rival={rival} />
        </div>
      )}
    </section>
  );
}

const RUNTIME =
  "Python and the runtime, with its copies of weights and tensors. A microcontroller does not pay for these.";

function asProcess({ runtime_bytes: runtime, ...memory }: StageMemory) {
  if (!runtime) return "No runtime's share on this hardware";
  const known = memory.is_measured ? ", as benchmarked" : "";
  return `${bytes(memory.process_bytes)} as a process, ${bytes(runtime)} of it the runtime's${known}`;
}

function MemoryParts({ memory }: { memory: StageMemory }) {
  return (
    <>
      <div>
        {bytes(memory.weight_bytes)} weights, {bytes(memory.tensor_bytes)} tensors
      </div>
      <div class="process-memory" title={RUNTIME}>
        {asProcess(memory)}
      </div>
    </>
  );
}

/** Updating takes along every stage that holds the same copy. */
function OlderCopy(props: { editor: Editor; placement: Placement; targets: Targets }) {
  const { editor, placement } = props;
  const newer = newerThan(placement, props.targets);
  if (!newer) return null;
  const update = () => {
    const renew = (held: Placement) => (identity(held) === identity(placement) ? newer : held);
    editor.commit({ ...editor.draft, targets: editor.draft.targets.map(renew) });
  };
  return (
    <p class="notice warning">
      This is an older copy of “{newer.custom!.name}”, which has changed since:{" "}
      {differences(placement, newer).join(", ")}.{" "}
      <button class="link" onClick={update}>
        Update it in this plan
      </button>
    </p>
  );
}

function NodeLinks({ nodes, onReveal }: { nodes: string[]; onReveal: (node: string) => void }) {
  return (
    <>
      {nodes.slice(0, 3).map((node, index) => (
        <span class="node-link">
          <button class="link" onClick={() => onReveal(node)}>
            {shorten(node, 32)}
          </button>
          {index < Math.min(3, nodes.length) - 1 && ", "}
        </span>
      ))}
      {nodes.length > 3 && ` and ${nodes.length - 3} more`}
    </>
  );
}

function ClientNotice({ client }: { client: ClientCosts }) {
  const { up_bytes_per_sample: up, down_bytes_per_sample: down } = client;
  return (
    <p class="notice client">
      <strong>A client, estimated:</strong> {milliseconds(client.compute_ms_per_sample ?? 0)} of
      compute
      {up > 0 && `, ${bytes(up)} up and ${bytes(down)} down`} for each sample, and{" "}
      {bytes(client.weight_bytes)} of weights each way in a round.
    </p>
  );
}

const TRANSFERS: Transfer[] = [undefined, "float16", "int8"];

function Crossing(props: {
  index: number;
  split?: SplitEstimate;
  choices?: SplitChoices;
  transfer: Transfer;
  training: boolean;
  generates: boolean;
  onTransfer: (transfer: Transfer) => void;
  onRemove: () => void;
}) {
  const { index, split, choices } = props;
  const field = split?.receptive_field;
  return (
    <div class="boundary">
      <div class="row">
        <span class="grow estimated">
          Split {index + 1}
          {split && `: ${plural(split.tensors.length, "tensor")}, `}
          {split && <span class="nowrap">{bytes(split.bytes)}</span>}
        </span>
        <button class="quiet" aria-label={`Remove split ${index + 1}`} onClick={props.onRemove}>
          Remove
        </button>
      </div>
      <div class="transfers" role="radiogroup" aria-label={`Send split ${index + 1} as`}>
        {TRANSFERS.map((transfer) => (
          <label class="nowrap">
            <input
              type="radio"
              name={`transfer-${index}`}
              checked={props.transfer === transfer}
              onChange={() => props.onTransfer(transfer)}
            />{" "}
            {transfer ?? "exact"}{" "}
            {choices && <span class="muted estimated">{bytes(choices[transfer ?? "exact"])}</span>}
          </label>
        ))}
      </div>
      <ul class="muted estimated">
        {split?.tensors.map((tensor) => (
          <li>
            <code>{tensor.id}</code> <span class="nowrap">({shape(tensor.shape)})</span>
            {tensor.dtype !== "float32" && ` ${tensor.dtype}`}
            {(tensor.source !== index || tensor.sinks.some((sink) => sink !== index + 1)) &&
              `, from stage ${tensor.source + 1} to ${tensor.sinks.map((s) => s + 1).join(" and ")}`}
            {tensor.dtype === "float32" &&
              choices?.reasons[tensor.id] &&
              `, exact: ${choices.reasons[tensor.id]}`}
          </li>
        ))}
        {props.transfer && props.training && (
          <li>Training sends float32; {props.transfer} is for inference</li>
        )}
        {field && !props.generates && (
          <li>
            Receptive field {shape(field.size)}, stride {shape(field.stride)}
            {field.whole_input && ", and the whole input through a global step"}
          </li>
        )}
      </ul>
    </div>
  );
}
