import { api, listAll } from "../api";
import { Choice, Field, NumberField } from "../components/fields";
import { useLoaded } from "../hooks";
import type { BuiltinData, Dataset } from "../types";
import { JobButton, type Launcher } from "./JobForm";
import { FederateMenu, TrainMenu } from "./TrainingMenus";

interface Props {
  launcher: Launcher;
  trainable: boolean;
  stageCount: number;
}

export function JobButtons({ launcher, trainable, stageCount }: Props) {
  const { value: datasets = [] } = useLoaded(() => listAll<Dataset>("datasets/"));
  const { value: builtin = [] } = useLoaded(() => api<BuiltinData[]>("GET", "datasets/builtin/"));
  const uploads = () => datasets.map(({ id, name }) => <option value={id}>{name}</option>);
  const data = () => [
    ...uploads(),
    ...builtin.map(({ name, summary }) => (
      <option value={name}>
        {name}: {summary}
      </option>
    )),
  ];
  return (
    <>
      <JobButton kind="partition" label="Partition" launcher={launcher} secondary>
        <p class="muted">
          Writes a file for each stage, and verifies them against the unsplit model.
        </p>
        <Choice name="inputs" label="Verify with">
          <option value="">Generated inputs</option>
          {uploads()}
        </Choice>
        <Choice name="calibration" label="Calibrate int8 on">
          <option value="">The same inputs</option>
          {data()}
        </Choice>
        <a href="/datasets/">Upload your own data</a>
      </JobButton>
      <JobButton kind="benchmark" label="Benchmark" launcher={launcher}>
        <p class="muted">Runs the stages as a pipeline, beside the unsplit model.</p>
        <div class="fields">
          <NumberField name="batch_size" label="Batch size" placeholder="1" />
          <NumberField name="seconds" label="Seconds at full load" placeholder="5" />
          <Choice
            name="baselines"
            label="Compare with"
            options={{ all: "Every runtime, and replicas", unsplit: "Unsplit only (quicker)" }}
          />
          <Field name="sweep" label="Further batch sizes" placeholder="Such as 2, 8, 32" />
        </div>
      </JobButton>
      {trainable && <TrainMenu launcher={launcher} data={data()} stageCount={stageCount} />}
      {trainable && <FederateMenu launcher={launcher} data={data()} stageCount={stageCount} />}
    </>
  );
}
