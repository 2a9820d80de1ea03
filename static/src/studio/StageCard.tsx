import { stageColour } from "../colours";
import { StageName } from "../components/basics";
import { bytes, count, figure, milliseconds, plural, shorten } from "../format";
import type { Placement, PlanEstimate, StageEstimate } from "../types";
import { placeStage } from "./draft";
import { eachOf } from "./Headline";
import { MemoryBar, memoryParts, withProcess } from "./MemoryBar";
import { differences, identity, newerThan, type Targets } from "./targets";
import { TargetSelect } from "./TargetSelect";
import type { Editor } from "./usePlan";

interface Props {
  index: number;
  editor: Editor;
  estimate?: PlanEstimate;
  targets: Targets;
  training: boolean;
  onReveal: (node: string) => void;
}

/** What sets the throughput: a link carries other batches while a stage computes. */
const periodOf = (stage: StageEstimate) => stage.period_ms ?? stage.time_ms ?? 0;

/** A joined machine's facts stand under its target already. */
function machineOf({ custom }: Placement): string {
  if (custom?.machine_name) return "Details";
  const link = [
    custom?.bandwidth_mbps && `${figure(custom.bandwidth_mbps)} Mbit/s`,
    custom?.latency_ms && milliseconds(custom.latency_ms),
  ];
  const emulated = [custom && custom.slowdown > 1 && `${figure(custom.slowdown)}× slower`, ...link];
  const place = emulated.some(Boolean) ? "Emulated" : "This computer";
  const facts = [plural(custom?.threads ?? 1, "core"), ...emulated].filter(Boolean);
  return `${custom?.resource ? `Ray node “${custom.resource}”` : place}: ${facts.join(", ")}`;
}

export function StageCard({ index, editor, estimate, targets, training, onReveal }: Props) {
  const { draft } = editor;
  const placement = draft.targets[index]!;
  const isJoined = !!placement.custom?.machine_name;
  const all = estimate?.stages ?? [];
  const stage = all[index];
  const isTimed = !!stage?.time_ms && !stage.obstacles.length;
  return (
    <div class="stage" style={{ "--stage": stageColour(index) }} data-nodes={stage?.node_count}>
      <div class="row">
        <strong class="grow">
          <StageName index={index} />
        </strong>
        <TargetSelect
          aria-label={`Target of stage ${index + 1}`}
          targets={targets}
          inPlan={draft.targets}
          placement={placement}
          onPick={(picked) => editor.commit(placeStage(draft, index, picked))}
        />
      </div>
      <OlderCopy editor={editor} placement={placement} targets={targets} />
      {isTimed && (
        <div class="gauge estimated">
          <span class="muted">Time</span>
          <div class="meter">
            <div
              style={{ width: `${(100 * periodOf(stage)) / Math.max(...all.map(periodOf))}%` }}
            />
          </div>
          <span class="amount">
            {milliseconds(periodOf(stage))}
            {stage.generation && " a token"}
          </span>
        </div>
      )}
      {stage && (
        <MemoryBar
          stage={stage}
          training={training}
          isJoined={isJoined}
          largest={Math.max(...all.map(withProcess))}
        />
      )}
      {stage && !stage.fits && <OverLimit stage={stage} onReveal={onReveal} />}
      {stage?.obstacles.map(({ reason, nodes }) => (
        <p class="notice error">
          This target cannot run <NodeLinks nodes={nodes} onReveal={onReveal} />: {reason}.
        </p>
      ))}
      <details key="details" class="muted">
        <summary>{machineOf(placement)}</summary>
        {estimate && stage && (
          <ul class="estimated">
            <li>
              {plural(stage.node_count, "node")}, {count(stage.flops)} FLOPs a{" "}
              {stage.generation ? "step" : "sample"}
              {placement.target === "auto" && `, on ${stage.target}`}
            </li>
            {isTimed && stage.time_ms! > 1.05 * periodOf(stage) && (
              <li>{milliseconds(stage.time_ms!)} in all: transfers overlap computing</li>
            )}
            <li class="memory-parts">
              {stage.generation
                ? "With all streams at the full context"
                : `For ${eachOf(estimate)}`}
              :{" "}
              {memoryParts(stage, training)
                .flatMap(([kind, size]) => (kind === "process" ? [] : `${bytes(size)} ${kind}`))
                .join(", ")}
            </li>
            <ProcessMemory stage={stage} isJoined={isJoined} />
          </ul>
        )}
      </details>
    </div>
  );
}

function ProcessMemory({ stage, isJoined }: { stage: StageEstimate; isJoined: boolean }) {
  const { memory, memory_bytes: held, memory_limit: limit } = stage;
  if (!memory) return null;
  if (!memory.runtime_bytes) return <li>This hardware runs no process around it</li>;
  return (
    <li class="process-memory">
      {bytes(memory.process_bytes)} as a process{memory.is_measured && ", as benchmarked"}: Python
      and the runtime add {bytes(memory.process_bytes - held)}.{" "}
      {limit &&
        (isJoined
          ? "The limit is what the machine has left after that."
          : "The limit leaves that out, as a microcontroller does not pay it.")}
    </li>
  );
}

function OverLimit({ stage, onReveal }: { stage: StageEstimate; onReveal: Props["onReveal"] }) {
  return (
    <p class="notice error">
      {bytes(stage.memory_bytes - stage.memory_limit!)} over the target's memory limit.{" "}
      {stage.generation ? (
        "Move a split, lower the context or streams, or try auto-split."
      ) : (
        <>
          Most goes to{" "}
          <NodeLinks nodes={stage.heaviest.map(({ node }) => node)} onReveal={onReveal} />.
          {stage.heaviest[0]?.fits_alone === false &&
            " The first does not fit on its own; a dense layer can be sliced in its details."}
        </>
      )}
    </p>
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
