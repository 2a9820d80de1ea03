import { useState } from "preact/hooks";

import { ESTIMATE_BATCH, OPTIONS } from "../options";
import type { Graph } from "../types";
import { whole } from "./GenerationEstimate";
import { fixesBatch, usualConversations, type Workload } from "./useWorkload";

interface Props {
  graph: Graph;
  workload: Workload;
  onWorkload: (workload: Workload) => void;
}

interface Count {
  name: string;
  value?: number;
  /** What an empty field stands for. Without it, the field needs a number. */
  usual?: number;
  min: number;
  max: number;
  /** The sentence for a number above `max`. */
  tooMany: (most: string) => string;
  /** Whether each keystroke counts, and not only the finished number. */
  isLive?: boolean;
  onTake: (value?: number) => void;
}

/** A number that cannot be used stays in its field, with the reason, and changes nothing. */
function useCount({ name, value, usual, min, max, tooMany, isLive, onTake }: Count) {
  const [edit, setEdit] = useState<{ text: string; problem?: string }>();
  const read = (input: HTMLInputElement, isFinished: boolean) => {
    const text = input.value;
    const number = text || input.validity.badInput ? input.valueAsNumber : undefined;
    const given = number ?? usual ?? NaN;
    if (given > max) return setEdit({ text, problem: tooMany(whole(max)) });
    if (!Number.isInteger(given) || given < min) {
      // It may be the start of a good one.
      const problem = `Give a whole number from ${min} to ${whole(max)}.`;
      return setEdit({ text, problem: isFinished ? problem : undefined });
    }
    setEdit(isFinished ? undefined : { text });
    if ((isFinished || isLive) && number !== value) onTake(number);
  };
  const id = `${name}-problem`;
  return {
    forget: () => setEdit(undefined),
    input: (
      <input
        type="number"
        min={min}
        max={max}
        placeholder={usual?.toString()}
        value={edit?.text ?? value ?? ""}
        aria-invalid={!!edit?.problem}
        aria-describedby={edit?.problem && id}
        onInput={(event) => read(event.currentTarget, false)}
        onChange={(event) => read(event.currentTarget, true)}
        onBlur={(event) => edit && read(event.currentTarget, true)}
      />
    ),
    problem: edit?.problem && (
      <p id={id} class="error" role="alert">
        {edit.problem} Estimates and jobs still take {whole(value ?? usual!)}.
      </p>
    ),
  };
}

function BatchFields({ graph, workload, onWorkload }: Props) {
  const batch = useCount({
    ...ESTIMATE_BATCH,
    name: "batch",
    value: workload.batch_size,
    tooMany: (most) => `A batch holds ${most} samples at most.`,
    onTake: (size) => onWorkload({ ...workload, batch_size: size! }),
  });
  return (
    <div class="workload">
      <div class="row muted">
        <select
          aria-label="Estimate for"
          value={workload.federated ? "federated" : workload.training ? "training" : ""}
          onChange={({ currentTarget: { value } }) => {
            batch.forget();
            onWorkload({
              training: !!value,
              federated: value === "federated",
              batch_size: value ? 32 : 1,
            });
          }}
        >
          <option value="">Inference</option>
          <option value="training">Training</option>
          <option value="federated">Federated</option>
        </select>
        {fixesBatch(graph) ? (
          "The model fixes its batch size."
        ) : (
          <label>in batches of {batch.input}</label>
        )}
      </div>
      {batch.problem}
    </div>
  );
}

function ConversationFields({ graph, workload, onWorkload }: Props) {
  const usual = usualConversations(graph);
  const { context: tokens, streams: conversations } = OPTIONS.autosplit;
  const context = useCount({
    ...tokens,
    name: "context",
    value: workload.context,
    usual: usual.context,
    max: Math.min(tokens.max, graph.processing?.generation?.context ?? Infinity),
    tooMany: (most) => `This model attends to ${most} tokens at most.`,
    isLive: true,
    onTake: (taken) => onWorkload({ ...workload, context: taken }),
  });
  const streams = useCount({
    ...conversations,
    name: "streams",
    value: workload.streams,
    usual: usual.streams,
    tooMany: (most) => `A plan takes ${most} streams at most.`,
    isLive: true,
    onTake: (taken) => onWorkload({ ...workload, streams: taken }),
  });
  return (
    <div class="workload">
      <div class="row muted">
        <label title="The most tokens in a conversation">
          {tokens.label} {context.input}
        </label>
        <label title="How many conversations run at once">
          {conversations.label} {streams.input}
        </label>
      </div>
      {context.problem}
      {streams.problem}
    </div>
  );
}

export const WorkloadFields = (props: Props) =>
  props.graph.generates ? <ConversationFields {...props} /> : <BatchFields {...props} />;
