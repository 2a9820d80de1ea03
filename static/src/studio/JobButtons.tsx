import { Check, Choice, Field, NumberField } from "../components/fields";
import type { Graph } from "../types";
import { DataChoice, DataFailure, useData } from "./DataChoice";
import type { Draft } from "./draft";
import { JobButton, type Launcher } from "./JobForm";
import { FederateMenu, TrainMenu } from "./TrainingMenus";

interface Props {
  launcher: Launcher;
  graph: Graph;
  draft: Draft;
}

export function JobButtons({ launcher, graph, draft }: Props) {
  const data = useData(graph);
  const trainable = graph.format === "keras";
  return (
    <>
      <JobButton kind="partition" label="Partition" launcher={launcher} secondary>
        <p class="muted">
          Writes a file for each stage, and verifies them against the unsplit model.
        </p>
        <DataChoice name="inputs" label="Verify with" data={data} none="Generated inputs" />
        <DataChoice
          name="calibration"
          label="Calibrate int8 on"
          data={data}
          none="The same inputs"
        />
        <DataFailure data={data} />
        <Check name="raw_pixels" label="Keep pixels from 0 to 255" />
        <Check name="standardise" label="Standardise each image" />
        <a href="/datasets/">Upload your own data</a>
      </JobButton>
      <JobButton
        kind="benchmark"
        label="Benchmark"
        launcher={launcher}
        usual={{ baselines: "all" }}
      >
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
      {trainable && <TrainMenu launcher={launcher} draft={draft} data={data} />}
      {trainable && <FederateMenu launcher={launcher} draft={draft} data={data} />}
    </>
  );
}
