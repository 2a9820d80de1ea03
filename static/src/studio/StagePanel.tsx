import { stageColour } from "../colours";
import { StageName } from "../components/basics";
import { bytes, count, figure, milliseconds, plural, shape } from "../format";
import type { Estimate, SplitEstimate, Target } from "../types";
import { removeCut } from "./draft";
import type { Editor } from "./usePlan";

interface Props {
  editor: Editor;
  estimate?: Estimate;
  targets: Target[];
}

export function StagePanel({ editor, estimate, targets }: Props) {
  const { draft } = editor;
  const slowest = Math.max(...(estimate?.stages.map((stage) => stage.time_ms ?? 0) ?? []));
  return (
    <section class="stages" aria-label="Stages">
      <p class="total">
        {estimate?.throughput ? (
          <>
            <strong>{figure(estimate.throughput)} samples/s</strong>,{" "}
            {milliseconds(estimate.latency_ms!)}
            <span class="muted">{estimate.basis}, with a core for each stage</span>
          </>
        ) : (
          <span class="muted">{estimate && "No estimate until the model can run."}</span>
        )}
      </p>
      {draft.targets.map((target, index) => {
        const stage = estimate?.stages[index];
        return (
          <>
            <div class="stage" style={{ borderLeftColor: stageColour(index) }}>
              <div class="row">
                <strong class="grow">
                  <StageName index={index} />
                </strong>
                <select
                  aria-label={`Target of stage ${index + 1}`}
                  value={target}
                  onChange={({ currentTarget: { value } }) =>
                    editor.commit({ ...draft, targets: draft.targets.with(index, value) })
                  }
                >
                  {targets.map((option) => (
                    <option value={option.name}>{option.label}</option>
                  ))}
                </select>
              </div>
              <div class="muted">
                {stage &&
                  `${plural(stage.node_count, "node")}, ${bytes(stage.weight_bytes)} of weights, ${count(stage.flops)} FLOPs`}
              </div>
              {stage?.time_ms && (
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
              {stage?.obstacles.map(({ reason, nodes }) => (
                <p class="notice error">
                  This target cannot run {nodes.slice(0, 3).join(", ")}
                  {nodes.length > 3 && ` and ${nodes.length - 3} more`}: {reason}.
                </p>
              ))}
            </div>
            {index < draft.cuts.length && (
              <Crossing
                index={index}
                split={estimate?.splits[index]}
                onRemove={() => editor.commit(removeCut(draft, index))}
              />
            )}
          </>
        );
      })}
    </section>
  );
}

function Crossing(props: { index: number; split?: SplitEstimate; onRemove: () => void }) {
  const { index, split } = props;
  return (
    <div class="boundary">
      <div class="row">
        <span class="grow">
          Split {index + 1}
          {split && `: ${plural(split.tensors.length, "tensor")}, ${bytes(split.bytes)}`}
        </span>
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
      </ul>
    </div>
  );
}
