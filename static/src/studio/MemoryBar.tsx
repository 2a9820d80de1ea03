import { bytes } from "../format";
import type { PlanEstimate, StageEstimate } from "../types";
import { eachOf } from "./Headline";

type Kind = "weights" | "caches" | "optimizer" | "activations" | "process";

/** All but the process add up to `memory_bytes`, which a limit is for. */
export function memoryParts(stage: StageEstimate, training: boolean): [Kind, number][] {
  const { generation, memory, memory_bytes: held } = stage;
  const weights = generation?.held_weight_bytes ?? stage.weight_bytes;
  // A gradient and two numbers of optimizer state for each weight.
  const kept = generation?.cache_bytes ?? (training ? Math.min(3 * weights, held - weights) : 0);
  const parts: [Kind, number][] = [["weights", weights]];
  if (generation || training) parts.push([generation ? "caches" : "optimizer", kept]);
  parts.push(["activations", held - weights - kept]);
  if (memory?.runtime_bytes) parts.push(["process", memory.process_bytes - held]);
  return parts;
}

export const withProcess = ({ memory, memory_bytes }: StageEstimate) =>
  memory?.runtime_bytes ? memory.process_bytes : memory_bytes;

function outOf(held: number, limit: number): string {
  const [amount, unit] = bytes(held).split(" ");
  return `${bytes(limit).endsWith(` ${unit}`) ? amount : bytes(held)} of ${bytes(limit)}`;
}

interface Props {
  stage: StageEstimate;
  training: boolean;
  /** A joined machine's limit is what is left once the process is set aside. */
  isJoined: boolean;
  /** The length of the bar where there is no limit. */
  largest: number;
}

export function MemoryBar({ stage, training, isJoined, largest }: Props) {
  const { memory_bytes: held, memory_limit: limit } = stage;
  const total = withProcess(stage);
  const mark = limit && (isJoined ? limit + total - held : limit);
  // A microcontroller's kilobytes would vanish beside a process that it does not pay for.
  const length = mark
    ? Math.max(mark, held, isJoined ? total : Math.min(total, 1.5 * mark))
    : largest;
  const share = (size: number) => `${(100 * size) / length}%`;
  return (
    <div class="gauge memory estimated" data-over={!stage.fits}>
      <span class="muted">Memory</span>
      <div class="memory-bar" aria-hidden="true">
        <div class="parts">
          {memoryParts(stage, training).map(([kind, size]) => (
            <div class={kind} title={`${bytes(size)} ${kind}`} style={{ width: share(size) }} />
          ))}
        </div>
        {mark && <div class="limit" style={{ left: share(mark) }} />}
      </div>
      <span class="amount">{limit ? outOf(held, limit) : bytes(held)}</span>
    </div>
  );
}

export function MemoryKey({ estimate, training }: { estimate: PlanEstimate; training: boolean }) {
  const isLimited = estimate.stages.some(({ memory_limit }) => memory_limit);
  const kinds = estimate.stages.flatMap((stage) => memoryParts(stage, training).map(([k]) => k));
  return (
    <p class="memory-key muted">
      <span>{estimate.generation ? "When full:" : `For ${eachOf(estimate)}:`}</span>
      {[...new Set(kinds)].map((kind) => (
        <span class="nowrap">
          <i class={kind} />
          {kind}
          {kind === "process" && isLimited && ", which comes on top of a limit"}
        </span>
      ))}
    </p>
  );
}
