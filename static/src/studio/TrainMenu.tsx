import { Form } from "../components/basics";
import type { BuiltinData, Dataset } from "../types";
import { closeMenus, paramsOf } from "./forms";

const LOSSES = [
  ...["sparse_categorical_crossentropy", "categorical_crossentropy", "binary_crossentropy"],
  ...["mean_squared_error", "mean_absolute_error", "huber"],
];
const OPTIMIZERS = ["adam", "adamw", "sgd", "rmsprop", "adagrad", "nadam", "lion", "lamb"];
const NUMBERS = [
  ...["epochs", "batch_size", "learning_rate", "micro_batches", "replicas", "validation_split"],
  ...["global_clipnorm", "momentum", "weight_decay", "seed", "checkpoint_seconds"],
];
const FLAGS = {
  no_shuffle: "Keep the data's order",
  from_logits: "The outputs are logits",
  raw_pixels: "Keep pixels from 0 to 255",
  standardise: "Standardise each image",
  flip: "Flip images at random",
};

interface Props {
  datasets: Dataset[];
  builtin: BuiltinData[];
  stageCount: number;
  disabled: boolean;
  onStart: (params: Record<string, unknown>) => void;
}

export function TrainMenu({ datasets, builtin, stageCount, disabled, onStart }: Props) {
  const field = (name: string, label: string, placeholder: string, list?: string) => (
    <label class="field">
      {label}
      <input
        name={name}
        placeholder={placeholder}
        list={list}
        {...(NUMBERS.includes(name) && { type: "number", step: "any", min: 0 })}
      />
    </label>
  );
  const check = (name: string, label: string, value?: number) => (
    <label class="row">
      <input type="checkbox" name={name} value={value ?? "on"} /> {label}
    </label>
  );
  return (
    <details name="menu" class="popover">
      <summary class="button">Train ▾</summary>
      <Form
        class="menu wide card stack"
        onSubmit={(values) => {
          closeMenus();
          onStart({ ...paramsOf(values), recompute: values.getAll("recompute") });
        }}
      >
        <label class="field">
          Data
          <select name="data">
            {datasets.map((dataset) => (
              <option value={dataset.id}>{dataset.name}</option>
            ))}
            {builtin.map(({ name, summary }) => (
              <option value={name}>
                {name}: {summary}
              </option>
            ))}
          </select>
        </label>
        <div class="fields">
          {field("epochs", "Epochs", "1")}
          {field("batch_size", "Samples in a batch", "32")}
          {field("optimizer", "Optimizer", "adam", "optimizers")}
          {field("learning_rate", "Learning rate", "Keras' default")}
        </div>
        {field("loss", "Loss", "Chosen to suit the output; or output=name, output=name", "losses")}
        <details>
          <summary>Advanced</summary>
          <div class="fields">
            {field("micro_batches", "Micro-batches", "Chosen for you")}
            <label class="field">
              Schedule
              <select name="schedule">
                <option value="1f1b">1F1B</option>
                <option value="gpipe">GPipe</option>
              </select>
            </label>
            {field("replicas", "Replicas", "1")}
            {field("validation_split", "Fraction to validate on", "0")}
            {field("metrics", "Metrics", "accuracy")}
            {field("loss_weights", "Loss weights", "1, 1")}
            {field("global_clipnorm", "Global clip norm", "None")}
            {field("freeze", "Nodes to freeze", "None")}
            {field("momentum", "Momentum", "0")}
            {field("weight_decay", "Weight decay", "None")}
            {field("seed", "Seed", "0")}
            {field("checkpoint_seconds", "Seconds between checkpoints", "60")}
            {Object.entries(FLAGS).map(([name, label]) => check(name, label))}
            {Array.from({ length: stageCount }, (_, index) =>
              check("recompute", `Recompute in stage ${index + 1}`, index + 1),
            )}
          </div>
        </details>
        <button class="primary" disabled={disabled}>
          Start training
        </button>
        {Object.entries({ losses: LOSSES, optimizers: OPTIMIZERS }).map(([id, names]) => (
          <datalist id={id}>
            {names.map((name) => (
              <option value={name} />
            ))}
          </datalist>
        ))}
      </Form>
    </details>
  );
}
