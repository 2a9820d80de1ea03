import { fieldFor } from "../components/OptionField";
import { FORMATS } from "../options";
import type { Graph } from "../types";
import { type Data, DataChoice, DataFailure } from "./DataChoice";
import type { Draft } from "./draft";
import { JobButton, type Launcher } from "./JobForm";
import { FederateMenu, TrainMenu } from "./TrainingMenus";

const PartitionField = fieldFor("partition");
const BenchmarkField = fieldFor("benchmark");

interface Props {
  launcher: Launcher;
  graph: Graph;
  draft: Draft;
  data: Data;
}

export function JobButtons({ launcher, graph, draft, data }: Props) {
  const own = graph.samples ? `The model's samples: ${graph.samples.name}` : "Generated inputs";
  const trainable = FORMATS[graph.format]?.trains;
  return (
    <>
      <JobButton kind="partition" label="Partition" launcher={launcher} secondary>
        <p class="muted">
          Writes a file for each stage, and verifies them against the unsplit model.
        </p>
        <DataChoice kind="partition" name="inputs" data={data} none={own} />
        <DataChoice kind="partition" name="calibration" data={data} none="The same inputs" />
        <DataFailure data={data} />
        <PartitionField name="raw_pixels" />
        <PartitionField name="standardise" />
        <a href="/datasets/">Upload your own data</a>
      </JobButton>
      <JobButton kind="benchmark" label="Benchmark" launcher={launcher}>
        <p class="muted">Runs the stages as a pipeline, beside the unsplit model.</p>
        <div class="fields">
          <BenchmarkField name="batch_size" placeholder="1" />
          <BenchmarkField name="seconds" />
          <BenchmarkField name="baselines" />
          <BenchmarkField name="sweep" placeholder="Such as 2, 8, 32" />
        </div>
      </JobButton>
      {trainable && <TrainMenu graph={graph} launcher={launcher} draft={draft} data={data} />}
      {trainable && <FederateMenu graph={graph} launcher={launcher} draft={draft} data={data} />}
    </>
  );
}
