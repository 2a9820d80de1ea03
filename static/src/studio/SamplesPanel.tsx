import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { DropZone, oneForm } from "../components/DropZone";
import { Check } from "../components/fields";
import { Form } from "../components/Form";
import { plural } from "../format";
import type { Dataset, Graph, Model } from "../types";
import { type Data, DataFailure } from "./DataChoice";
import type { StartImport } from "./ShapeForm";

interface Props {
  model: Model;
  graph: Graph;
  data: Data;
  startImport: StartImport;
}

function standing({ samples }: Graph): string {
  if (!samples) return "generated";
  if (samples.tokens) return `${plural(samples.tokens, "token")} from ${samples.name}`;
  const real = `${plural(samples.count, "real one")} from ${samples.name}`;
  return samples.fit ? real : `generated, since the ${real} have other sizes`;
}

/** The model's own samples, on which its figures rest. */
export function SamplesPanel({ model, graph, data, startImport }: Props) {
  const { run, error, busy } = useAction();
  const current = String(model.options.inputs ?? "");
  const [picked, setPicked] = useState(current);
  const [unlabelled, setUnlabelled] = useState(false);
  if (model.read_only) return <p class="muted">Samples: {standing(graph)}.</p>;
  const offered = data.options.filter(({ value }) => value !== "synthetic");
  const isGone = !!current && !!data.suited && !offered.some(({ value }) => value === current);
  const use = (inputs: string) => {
    const body = { inputs: inputs || null, reading: model.reading };
    run(() => startImport(() => api<Model>("POST", `models/${model.id}/import/`, body)));
  };
  const onUploaded = ({ id }: Dataset) => {
    data.reload();
    setPicked(String(id));
    use(String(id));
  };
  return (
    <details class="model-part">
      <summary>
        Samples <span class="muted">{standing(graph)}</span>
      </summary>
      <div class="stack">
        <span class="muted">
          {graph.generates
            ? "A partition is verified on this text, and its perplexity is measured on it."
            : "Real samples set the sizes, and every job verifies and measures on them."}
        </span>
        <Form class="stack" busy={busy} onSubmit={() => use(picked)}>
          <select
            aria-label="The model's samples"
            value={picked}
            onInput={(event) => setPicked(event.currentTarget.value)}
          >
            <option value="">Generated</option>
            {isGone && <option value={current}>{graph.samples?.name} (deleted)</option>}
            {offered.map(({ value, label }) => (
              <option value={value}>{label}</option>
            ))}
          </select>
          <button disabled={isGone && picked === current}>Use these samples</button>
        </Form>
        <DataFailure data={data} />
        <ErrorNotice error={error} />
        <DropZone<Dataset>
          title="Or drop new samples here"
          hint="Pictures, a CSV file, lines of text, or arrays in an .npz file"
          path="datasets/"
          forms={oneForm(unlabelled ? { label_type: "none" } : {})}
          onCreated={onUploaded}
        />
        <Check name="unlabelled" label="They have no classes" onTick={setUnlabelled} />
      </div>
    </details>
  );
}
