import { useState } from "preact/hooks";

import { Advanced, OnlyIf } from "../components/fields";
import { fieldFor } from "../components/OptionField";
import type { Graph } from "../types";
import { type Data, DataChoice, DataFailure } from "./DataChoice";
import type { Draft } from "./draft";
import { JobForm, type Launcher } from "./JobForm";
import { Menu } from "./Menu";
import { HeadBases, NewHead } from "./NewHead";
import { RecomputeTicks } from "./PlanTicks";
import { orBatchOf } from "./useWorkload";

const TrainField = fieldFor("train");
const FederateField = fieldFor("federate");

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
  graph: Graph;
  /** That of the estimates, if they are for training. */
  batchSize?: number;
}

function FitFields({ preset }: { preset?: boolean }) {
  return (
    <>
      <TrainField name="loss" placeholder="Suits the output" list="losses" />
      <TrainField name="metrics" placeholder="accuracy" />
      <TrainField name="loss_weights" placeholder="1, 1" />
      <TrainField name="validation_split" />
      <TrainField name="global_clipnorm" />
      <TrainField name="freeze" />
      <TrainField name="momentum" placeholder="0" />
      <TrainField name="weight_decay" />
      <TrainField name="seed" />
      <TrainField name="no_shuffle" />
      <TrainField name="from_logits" />
      <TrainField name="raw_pixels" />
      {preset && <p class="muted">The preset crops, flips and standardises images.</p>}
      <OnlyIf applies={!preset}>
        <TrainField name="standardise" />
        <TrainField name="flip" />
        <TrainField name="crop" />
      </OnlyIf>
    </>
  );
}

export function TrainMenu({ launcher, data, draft, graph, batchSize }: Props) {
  const [chosen, setChosen] = useState<string>();
  const extra = (values: FormData) => ({
    ...orBatchOf(batchSize)(values),
    recompute: values.getAll("recompute"),
  });
  return (
    <Menu text="Train ▾">
      <JobForm kind="train" label="Start training" launcher={launcher} extra={extra}>
        <DataChoice kind="train" name="data" data={data} onPick={setChosen} />
        <DataFailure data={data} />
        <NewHead graph={graph} data={data} chosen={chosen} />
        <div class="fields">
          <TrainField name="epochs" />
          <TrainField name="batch_size" placeholder={batchSize?.toString()} />
          <TrainField name="optimizer" list="optimizers" />
          <TrainField name="learning_rate" placeholder="Keras' default" />
        </div>
        <Advanced>
          <TrainField name="schedule" />
          <TrainField name="replicas" />
          <TrainField name="micro_batches" placeholder="Chosen for you" />
          <FitFields />
          <TrainField name="checkpoint_seconds" />
          <RecomputeTicks draft={draft} />
        </Advanced>
      </JobForm>
      <HeadBases graph={graph} />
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

export function FederateMenu({ launcher, data, draft, graph, batchSize }: Props) {
  const [chosen, setChosen] = useState<string>();
  const preset = chosen === PRESET.value;
  const fromPreset = preset ? "As the preset" : undefined;
  const extra = preset ? () => ({ preset: "cifar100", data: undefined }) : orBatchOf(batchSize);
  return (
    <Menu text="Federate ▾">
      <JobForm kind="federate" label="Start the rounds" launcher={launcher} extra={extra}>
        <p class="muted">
          Clients are simulated, in worker processes.{" "}
          {draft.cuts.length > 0
            ? "Stage 1 is theirs and the rest is the server's. Labels reach the last stage."
            : "Each trains the whole model. Add a split for split learning."}
        </p>
        <DataChoice kind="federate" name="data" data={data} extra={PRESET} onPick={setChosen} />
        <DataFailure data={data} />
        <NewHead graph={graph} data={data} chosen={chosen} />
        <div class="fields">
          <FederateField name="clients" placeholder={fromPreset} />
          <FederateField name="rounds" />
          <FederateField
            name="partition"
            placeholder={fromPreset ?? "Evenly"}
            choices={["dirichlet"]}
          />
          <FederateField name="learning_rate" placeholder={fromPreset ?? "Keras' default"} />
        </div>
        <Advanced>
          <FederateField name="clients_per_round" placeholder={fromPreset ?? "All"} />
          <FederateField name="drop_out" />
          <FederateField name="alpha" hint=" (less is more skewed)" placeholder={fromPreset} />
          <FederateField name="client_column" />
          <FederateField name="epochs" />
          <FederateField name="batch_size" placeholder={fromPreset ?? batchSize?.toString()} />
          <FederateField name="optimizer" list="optimizers" />
          <FederateField name="server_optimizer" />
          <FederateField name="server_learning_rate" placeholder="1 for SGD, else 0.01" />
          <FederateField name="server_momentum" />
          <FederateField name="micro_batches" />
          <FitFields preset={preset} />
          <FederateField name="average_statistics" />
        </Advanced>
      </JobForm>
    </Menu>
  );
}
