import { stageColour } from "../colours";
import { StageName } from "../components/basics";
import { bytes, count, figure, milliseconds, pair, plural, shape, shorten } from "../format";
import type { Estimate, ReceptiveField, SplitEstimate } from "../types";
import { changeStage, removeCut } from "./draft";
import { type Targets, TargetSelect } from "./TargetSelect";
import type { Editor, Workload } from "./usePlan";

interface Props {
  editor: Editor;
  estimate?: Estimate;
  targets: Targets;
  workload: Workload;
  onWorkload: (workload: Workload) => void;
  onReveal: (node: string) => void;
}

export function StagePanel({ editor, estimate, targets, workload, onWorkload, onReveal }: Props) {
  const { draft } = editor;
  const slowest = Math.max(...(estimate?.stages.map((stage) => stage.time_ms ?? 0) ?? []));
  return (
    <section class="stages" aria-label="Stages">
      <p class="total">
        {estimate?.throughput && !estimate.stages.some(({ obstacles }) => obstacles.length) ? (
          <>
            <strong>{figure(estimate.throughput)} samples/s</strong>,{" "}
            {milliseconds(estimate.latency_ms!)}
            <span class="muted">
              {estimate.basis}
              {workload.training && `; ${Math.round(100 * estimate.bubble!)}% bubble`}
            </span>
          </>
        ) : (
          <span class="muted">{estimate && "No estimate until every stage can run."}</span>
        )}
      </p>
      <div class="workload row muted">
        <select
          aria-label="Estimate for"
          value={workload.federated ? "federated" : workload.training ? "training" : ""}
          onChange={({ currentTarget: { value } }) =>
            onWorkload({
              training: !!value,
              federated: value === "federated",
              batch_size: value ? 32 : 1,
            })
          }
        >
          <option value="">Inference</option>
          <option value="training">Training</option>
          <option value="federated">Federated</option>
        </select>
        <label>
          in batches of{" "}
          <input
            type="number"
            min={1}
            max={65536}
            value={workload.batch_size}
            onChange={(event) =>
              onWorkload({
                ...workload,
                batch_size: Math.max(1, Math.round(Number(event.currentTarget.value))),
              })
            }
          />
        </label>
      </div>
      {workload.federated && estimate?.client && <ClientCosts client={estimate.client} />}
      {draft.targets.map((target, index) => {
        const stage = estimate?.stages[index];
        return (
          <>
            <div class="stage" style={{ borderLeftColor: stageColour(index) }}>
              <div class="row">
                <strong class="grow">
                  <StageName index={index} />
                </strong>
                <TargetSelect
                  aria-label={`Target of stage ${index + 1}`}
                  targets={targets}
                  placement={target}
                  onPick={(picked) => editor.commit(changeStage(draft, index, picked))}
                />
              </div>
              <div class="muted">
                {stage &&
                  `${plural(stage.node_count, "node")}, ${count(stage.flops)} FLOPs, ${bytes(stage.memory_bytes)} of memory`}
                {stage && target.target === "auto" && `, on ${stage.target}`}
              </div>
              {stage?.time_ms && !stage.obstacles.length && (
                <div class="row">
                  <div class="meter grow">
                    <div
                      style={{
                        width: `${(100 * stage.time_ms) / slowest}%`,
                        background: stageColour(index),
                      }}
                    />
                  </div>
                  <span class="time">{milliseconds(stage.time_ms)}</span>
                </div>
              )}
              {stage && !stage.fits && (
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
                field={draft.order[draft.cuts[index]! - 1]!.receptive_field}
                halved={target.half_transfer ?? false}
                onHalve={(half_transfer) =>
                  editor.commit(changeStage(draft, index, { half_transfer }))
                }
                onRemove={() => editor.commit(removeCut(draft, index))}
              />
            )}
          </>
        );
      })}
    </section>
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

function ClientCosts({ client }: { client: NonNullable<Estimate["client"]> }) {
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

function Crossing(props: {
  index: number;
  split?: SplitEstimate;
  field: ReceptiveField | null;
  halved: boolean;
  onHalve: (halved: boolean) => void;
  onRemove: () => void;
}) {
  const { index, split } = props;
  return (
    <div class="boundary">
      <div class="row">
        <span class="grow">
          Split {index + 1}
          {split && `: ${plural(split.tensors.length, "tensor")}, ${bytes(split.bytes)}`}
        </span>
        <label class="muted nowrap" title="Send float32 tensors across this split as float16">
          <input
            type="checkbox"
            checked={props.halved}
            onChange={(event) => props.onHalve(event.currentTarget.checked)}
          />{" "}
          fp16
        </label>
        <button class="quiet" aria-label={`Remove split ${index + 1}`} onClick={props.onRemove}>
          Remove
        </button>
      </div>
      <ul class="muted">
        {split?.tensors.map((tensor) => (
          <li>
            <code>{tensor.id}</code> <span class="nowrap">({shape(tensor.shape)})</span>
            {tensor.dtype !== "float32" && ` ${tensor.dtype}`}
            {(tensor.source !== index || tensor.sinks.some((sink) => sink !== index + 1)) &&
              `, from stage ${tensor.source + 1} to ${tensor.sinks.map((s) => s + 1).join(" and ")}`}
          </li>
        ))}
        {props.field && (
          <li>
            Receptive field {pair(props.field.size)}, stride {pair(props.field.stride)}
          </li>
        )}
      </ul>
    </div>
  );
}
