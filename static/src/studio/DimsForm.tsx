import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { NumberField } from "../components/fields";
import { type Edited, Form, textOf } from "../components/Form";
import type { Graph, Model } from "../types";
import type { StartImport } from "./ShapeForm";

/** One size for each named dimension, which moves all the inputs that have it. */
export function DimsForm(props: { model: Model; graph: Graph; startImport: StartImport }) {
  const { model, graph, startImport } = props;
  const { run, error, busy } = useAction();
  const sizes = Object.entries(graph.dims ?? {});
  if (!sizes.length || model.read_only) return null;
  const submit = (values: FormData, edited: Edited) => {
    // An empty field leaves its size to the samples.
    const set = sizes
      .map(([name]) => name)
      .filter(
        (name) => (edited.has(name) || name in (model.options.dims ?? {})) && textOf(values, name),
      );
    const dims = Object.fromEntries(set.map((name) => [name, Number(textOf(values, name))]));
    const body = { dims, reading: model.reading };
    run(() => startImport(() => api<Model>("POST", `models/${model.id}/import/`, body)));
  };
  return (
    <details class="model-part">
      <summary>
        Dimensions{" "}
        <span class="muted">
          {sizes.map(([name, size]) => `${name} ${size ?? "?"}`).join(", ")}
        </span>
      </summary>
      <Form class="stack" busy={busy} onSubmit={submit}>
        <div class="fields">
          {sizes.map(([name, size]) => (
            <NumberField name={name} label={`Size of ${name}`} value={size} step={1} />
          ))}
        </div>
        <button>Use these sizes</button>
        <ErrorNotice error={error} />
      </Form>
    </details>
  );
}
