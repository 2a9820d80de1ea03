import { ESTIMATE_BATCH, OPTIONS } from "../options";
import type { Conversations, Workload } from "./useWorkload";

interface Props {
  workload: Workload;
  onWorkload: (workload: Workload) => void;
}

const within = (text: string, { min, max }: { min: number; max: number }) =>
  Math.min(max, Math.max(min, Math.round(Number(text))));

export function BatchFields({ workload, onWorkload }: Props) {
  const purpose = workload.federated ? "federated" : workload.training ? "training" : "";
  return (
    <div class="workload row muted">
      <select
        aria-label="Estimate for"
        value={purpose}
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
          min={ESTIMATE_BATCH.min}
          max={ESTIMATE_BATCH.max}
          // Not `value`, which each arriving estimate would write over what is being typed.
          key={purpose}
          defaultValue={String(workload.batch_size)}
          onChange={({ currentTarget: input }) => {
            const size = within(input.value, ESTIMATE_BATCH);
            input.value = String(size);
            onWorkload({ ...workload, batch_size: size });
          }}
        />
      </label>
    </div>
  );
}

const HELP = {
  context: "The most tokens in a conversation, for the estimate and the partition",
  streams: "How many conversations run at once, for the estimate and the partition",
};

/** An empty field shows what the estimate and the partition take. */
export function ConversationFields(props: Props & { usual: Conversations }) {
  const { workload, onWorkload } = props;
  const field = (name: keyof Conversations) => {
    const option = OPTIONS.autosplit[name];
    const take = (text: string) => {
      const value = text ? within(text, option) : undefined;
      if (value !== workload[name]) onWorkload({ ...workload, [name]: value });
      return String(value ?? "");
    };
    return (
      <label title={HELP[name]}>
        {option.label}{" "}
        <input
          type="number"
          min={option.min}
          max={option.max}
          placeholder={props.usual[name]?.toString()}
          defaultValue={workload[name]?.toString()}
          onInput={({ currentTarget: input }) => input.validity.valid && take(input.value)}
          onChange={({ currentTarget: input }) => (input.value = take(input.value))}
        />
      </label>
    );
  };
  return (
    <div class="workload row muted">
      {field("context")}
      {field("streams")}
    </div>
  );
}
