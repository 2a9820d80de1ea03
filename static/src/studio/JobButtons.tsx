import { api, listAll } from "../api";
import { Check, Choice, Field, NumberField } from "../components/fields";
import { useLoaded } from "../hooks";
import type { BuiltinData, DataFacts, Dataset, Graph } from "../types";
import type { Draft } from "./draft";
import { JobButton, type Launcher } from "./JobForm";
import { FederateMenu, TrainMenu } from "./TrainingMenus";

interface Props {
  launcher: Launcher;
  graph: Graph;
  draft: Draft;
}

const sampleSize = (shape?: number[] | null) =>
  shape?.slice(1).reduce((size, own) => size * own, 1);

/** The latest data that suits the model's input. Synthetic data suits any. */
function suitedData({ inputs }: Graph, datasets: Dataset[]): string {
  const shape = inputs.length === 1 ? inputs[0]!.example : null;
  const suits = ({ kind, arrays }: DataFacts) =>
    arrays.length > 1 &&
    (kind === "images" ? shape?.length === 4 : sampleSize(arrays[0]!.shape) === sampleSize(shape));
  const upload = datasets.find((dataset) => dataset.state === "ready" && suits(dataset.facts));
  return (
    upload?.id.toString() ?? (sampleSize(shape) === 28 * 28 ? "fashion-mnist-sample" : "synthetic")
  );
}

export function JobButtons({ launcher, graph, draft }: Props) {
  const { value: [datasets, builtin] = [[], []] } = useLoaded(() =>
    Promise.all([listAll<Dataset>("datasets/"), api<BuiltinData[]>("GET", "datasets/builtin/")]),
  );
  const uploads = datasets
    .filter(({ state }) => state !== "unread")
    .map(({ id, name }) => [String(id), name] as const);
  const all = [
    ...uploads,
    ...builtin.map(({ name, summary }) => [name, `${name}: ${summary}`] as const),
  ];
  const options = (pairs: typeof uploads) =>
    pairs.map(([value, label]) => (
      <option key={value} value={value}>
        {label}
      </option>
    ));
  const suited = suitedData(graph, datasets);
  const data = () =>
    options(all.toSorted(([a], [b]) => Number(b === suited) - Number(a === suited)));
  // A new key, so that the first choice is the suited one once the lists have arrived.
  const training = { launcher, draft, dataKey: all.length };
  const trainable = graph.format === "keras";
  return (
    <>
      <JobButton kind="partition" label="Partition" launcher={launcher} secondary>
        <p class="muted">
          Writes a file for each stage, and verifies them against the unsplit model.
        </p>
        <Choice name="inputs" label="Verify with">
          <option value="">Generated inputs</option>
          {options(all)}
        </Choice>
        <Choice name="calibration" label="Calibrate int8 on">
          <option value="">The same inputs</option>
          {options(all)}
        </Choice>
        <Check name="raw_pixels" label="Keep pixels from 0 to 255" />
        <Check name="standardise" label="Standardise each image" />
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
      {trainable && <TrainMenu {...training} data={data()} />}
      {trainable && <FederateMenu {...training} data={data()} />}
    </>
  );
}
