import { useMemo, useState } from "preact/hooks";

import { Check, OnlyIf } from "../components/fields";
import { fieldFor } from "../components/OptionField";
import type { DataFacts, Graph, GraphNode } from "../types";
import type { Data } from "./DataChoice";

const TrainField = fieldFor("train");
const MOST_SUGGESTED = 300;

/** The node before the first output's last weights, and before any dropout that leads there. */
function headBase({ nodes, outputs }: Graph): string | undefined {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const gives = (node: GraphNode) => node.outputs.some(({ id }) => id === outputs[0]!.id);
  let isPastWeights = false;
  for (let node = nodes.findLast(gives); node?.inputs.length; node = byId.get(node.inputs[0]!)) {
    if (isPastWeights && !node.op.includes("Dropout")) return node.id;
    isPastWeights ||= node.params > 0;
  }
  return undefined;
}

/** A sentence, if the model's own head has another number of classes than the data. */
function mismatch({ outputs, processing }: Graph, { classes = [] }: Partial<DataFacts>) {
  const width = outputs[0]!.shape?.at(-1);
  const count = width === 1 ? 2 : width;
  const areKnown = classes.every((name) => processing?.classes?.includes(name));
  if (outputs.length > 1 || !count || areKnown || classes.length === count) return undefined;
  return `The data has ${classes.length} classes, and the model has ${count.toLocaleString("en")}.`;
}

/** Offered by itself where the data `chosen` does not suit the model's own head. */
export function NewHead({ graph, data, chosen }: { graph: Graph; data: Data; chosen?: string }) {
  const [wanted, setWanted] = useState<boolean>();
  const base = useMemo(() => headBase(graph), [graph]);
  const dataset = data.datasets.find(({ id }) => String(id) === (chosen ?? data.suited?.value));
  const reason = dataset && mismatch(graph, dataset.facts);
  const isUnscaled = !!dataset?.facts.preview?.images && !graph.processing?.pictures?.[0]?.std;
  const isOn = wanted ?? (!!reason && !!base);
  return (
    <>
      {reason && <p class={`notice ${isOn ? "" : "warning"}`}>{reason}</p>}
      <Check name="" label="Fine-tune with a new head" checked={isOn} onTick={setWanted} />
      <OnlyIf applies={isOn}>
        <TrainField name="new_head" value={base} placeholder="A node" list="head-bases" required />
        <TrainField name="train_base" />
        {isUnscaled && (
          <p class="muted">
            The model does not say how it scales pixels. If it was pretrained with another range
            than 0 to 1, first set that under “Feeding and answers”.
          </p>
        )}
      </OnlyIf>
    </>
  );
}

export function HeadBases({ graph }: { graph: Graph }) {
  return (
    <datalist id="head-bases">
      {graph.nodes.slice(-MOST_SUGGESTED).map(({ id }) => (
        <option value={id} />
      ))}
    </datalist>
  );
}
