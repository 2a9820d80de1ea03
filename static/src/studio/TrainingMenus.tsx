import { useState } from "preact/hooks";

import { Advanced, Check, Choice, Field, NumberField, OnlyIf } from "../components/fields";
import { type Data, DataChoice, DataFailure } from "./DataChoice";
import type { Draft } from "./draft";
import { JobForm, type Launcher, paramsOf } from "./JobForm";
import { Menu } from "./Menu";
import { RecomputeTicks } from "./PlanTicks";

const SUGGESTIONS = {
  losses: [
    ...["sparse_categorical_crossentropy", "categorical_crossentropy", "binary_crossentropy"],
    ...["mean_squared_error", "mean_absolute_error", "huber"],
  ],
  optimizers: ["adam", "adamw", "sgd", "rmsprop", "adagrad", "nadam", "lion", "lamb"],
};

const PRESET = { value: "preset", label: "Preset: CIFAR-100 over 500 clients, for resnet18-gn" };

interface Props {
  launcher: Launcher;
  data: Data;
  draft: Draft;
}

function FitFields({ preset }: { preset?: boolean }) {
  return (
    <>
      <Field name="loss" label="Loss" placeholder="Suits the output" list="losses" />
      <Field name="metrics" label="Metrics" placeholder="accuracy" />
      <Field name="loss_weights" label="Loss weights" placeholder="1, 1" />
      <NumberField name="validation_split" label="Fraction to validate on" placeholder="0" />
      <NumberField name="global_clipnorm" label="Global clip norm" placeholder="None" />
      <Field name="freeze" label="Nodes to freeze" placeholder="None" />
      <NumberField name="momentum" label="Momentum" placeholder="0" />
      <NumberField name="weight_decay" label="Weight decay" placeholder="None" />
      <NumberField name="micro_batches" label="Micro-batches" placeholder="Chosen for you" />
      <NumberField name="seed" label="Seed" placeholder="0" />
      <Check name="no_shuffle" label="Keep the data's order" />
      <Check name="from_logits" label="The outputs are logits" />
      <Check name="raw_pixels" label="Keep pixels from 0 to 255" />
      {preset && <p class="muted">The preset crops, flips and standardises images.</p>}
      <OnlyIf applies={!preset}>
        <Check name="standardise" label="Standardise each image" />
        <Check name="flip" label="Flip images at random" />
        <Check name="crop" label="Crop larger images" />
      </OnlyIf>
    </>
  );
}

export function TrainMenu({ launcher, data, draft }: Props) {
  const toParams = (values: FormData) => ({
    ...paramsOf(values),
    recompute: values.getAll("recompute"),
  });
  return (
    <Menu text="Train ▾">
      <JobForm kind="train" label="Start training" launcher={launcher} toParams={toParams}>
        <DataChoice name="data" label="Data" data={data} />
        <DataFailure data={data} />
        <div class="fields">
          <NumberField name="epochs" label="Epochs" placeholder="1" />
          <NumberField name="batch_size" label="Samples in a batch" placeholder="32" />
          <Field name="optimizer" label="Optimizer" placeholder="adam" list="optimizers" />
          <NumberField name="learning_rate" label="Learning rate" placeholder="Keras' default" />
        </div>
        <Advanced>
          <Choice name="schedule" label="Schedule" options={{ "1f1b": "1F1B", gpipe: "GPipe" }} />
          <NumberField name="replicas" label="Replicas" placeholder="1" />
          <FitFields />
          <NumberField
            name="checkpoint_seconds"
            label="Seconds between checkpoints"
            placeholder="60"
          />
          <RecomputeTicks draft={draft} />
        </Advanced>
      </JobForm>
      {Object.entries(SUGGESTIONS).map(([id, names]) => (
        <datalist id={id}>
          {names.map((name) => (
            <option value={name} />
          ))}
        </datalist>
      ))}
    </Menu>
  );
}

export function FederateMenu({ launcher, data, draft }: Props) {
  const [preset, setPreset] = useState(false);
  const byDefault = (text: string) => (preset ? "As the preset" : text);
  const toParams = (values: FormData) => {
    const { data: chosen, ...rest } = paramsOf(values);
    return chosen === PRESET.value ? { preset: "cifar100", ...rest } : { data: chosen, ...rest };
  };
  return (
    <Menu text="Federate ▾">
      <JobForm kind="federate" label="Start the rounds" launcher={launcher} toParams={toParams}>
        <p class="muted">
          Clients are simulated, in worker processes.{" "}
          {draft.cuts.length > 0
            ? "Stage 1 is theirs and the rest is the server's. Labels reach the last stage."
            : "Each trains the whole model. Add a split for split learning."}
        </p>
        <DataChoice
          name="data"
          label="Data"
          data={data}
          extra={PRESET}
          onPick={(value) => setPreset(value === PRESET.value)}
        />
        <DataFailure data={data} />
        <div class="fields">
          <NumberField name="clients" label="Clients" placeholder={byDefault("10")} />
          <NumberField name="rounds" label="Rounds" placeholder="10" />
          <Choice
            name="partition"
            label="Divide the data"
            options={{ "": byDefault("Evenly"), dirichlet: "With a label skew" }}
          />
          <NumberField
            name="learning_rate"
            label="Clients' learning rate"
            placeholder={byDefault("Keras' default")}
          />
        </div>
        <Advanced>
          <NumberField
            name="clients_per_round"
            label="Clients in a round"
            placeholder={byDefault("All")}
          />
          <NumberField name="drop_out" label="Chance of dropping out" placeholder="0" />
          <NumberField
            name="alpha"
            label="Alpha (less is more skewed)"
            placeholder={byDefault("0.5")}
          />
          <Field name="client_column" label="Or divide by this column" placeholder="None" />
          <NumberField name="epochs" label="Local epochs" placeholder="1" />
          <NumberField name="batch_size" label="Samples in a batch" placeholder={byDefault("32")} />
          <Field name="optimizer" label="Clients' optimizer" placeholder="sgd" list="optimizers" />
          <Choice
            name="server_optimizer"
            label="Server optimizer"
            options={{ sgd: "SGD", adam: "Adam", yogi: "Yogi" }}
          />
          <NumberField
            name="server_learning_rate"
            label="Server learning rate"
            placeholder="1 for SGD, else 0.01"
          />
          <NumberField name="server_momentum" label="Server momentum" placeholder="0" />
          <FitFields preset={preset} />
          <Check name="average_statistics" label="Average batch statistics" />
        </Advanced>
      </JobForm>
    </Menu>
  );
}
