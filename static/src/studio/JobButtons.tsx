import { fieldFor } from "../components/OptionField";
import { FORMATS } from "../options";
import type { Graph } from "../types";
import { BenchmarkButton } from "./BenchmarkButton";
import { type Data, DataChoice, DataFailure } from "./DataChoice";
import type { Draft } from "./draft";
import { JobButton, type Launcher } from "./JobForm";
import { MaxErrorField } from "./MaxErrorField";
import { FederateMenu, TrainMenu } from "./TrainingMenus";
import { conversationsOf, fixesBatch, type Workload } from "./useWorkload";

const PartitionField = fieldFor("partition");

interface Props {
  launcher: Launcher;
  graph: Graph;
  draft: Draft;
  data: Data;
  workload: Workload;
  /** A benchmark fills the caches only to a context that was asked for. */
  typed: Workload;
}

export function JobButtons({ launcher, graph, draft, data, workload, typed }: Props) {
  const conversations = conversationsOf(workload);
  const ours =
    graph.generates && graph.processing?.tokenizer ? "A sample text" : "Generated inputs";
  const own = graph.samples ? `The model's samples: ${graph.samples.name}` : ours;
  const trainable = FORMATS[graph.format]?.trains;
  // A batch that was chosen for training says nothing of inference, nor the other way round.
  const batchFor = (training: boolean) =>
    workload.training === training && !fixesBatch(graph) ? workload.batch_size : undefined;
  const fitting = { graph, launcher, draft, data, batchSize: batchFor(true) };
  return (
    <>
      <JobButton
        kind="partition"
        label="Partition"
        launcher={launcher}
        extra={() => conversations}
        secondary
      >
        <p class="muted">
          Writes a file for each stage, and verifies them against the unsplit model.
        </p>
        <DataChoice kind="partition" name="inputs" data={data} none={own} />
        {!graph.generates && (
          <>
            <DataChoice kind="partition" name="calibration" data={data} none="The same inputs" />
            <PartitionField name="raw_pixels" />
            <PartitionField name="standardise" />
          </>
        )}
        <DataFailure data={data} />
        <a href="/datasets/">Upload your own data</a>
        <MaxErrorField kind="partition" />
      </JobButton>
      <BenchmarkButton
        launcher={launcher}
        planned={graph.generates ? typed : undefined}
        batchSize={batchFor(false)}
      />
      {trainable && <TrainMenu {...fitting} />}
      {trainable && <FederateMenu {...fitting} />}
    </>
  );
}
