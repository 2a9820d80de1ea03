import { useAction } from "../actions";
import { api, upload } from "../api";
import { ErrorNotice } from "../components/basics";
import { Form, textOf } from "../components/Form";
import { plural, shape } from "../format";
import type { Graph, Model } from "../types";
import { takeFile } from "./files";

/** Such as 1, 8, 3 or (1, 8, 3) or 1 x 8 x 3. */
const SIZES = String.raw`[\s\(\[]*\d+([\s,;xX×*]+\d+)*[\s,\)\]]*`;

interface Props {
  model: Model;
  onImport: (model: Model) => unknown;
}

/** What reading the file found: blockers, questions and repairs. */
export function ModelNotices({ model, graph, onImport }: Props & { graph: Graph }) {
  const { run, error, busy } = useAction();
  const path = `models/${model.id}/import/`;
  const flexible = graph.inputs.filter(
    (input) => input.name in (model.options.input_shapes ?? {}) || isOpen(input),
  );
  const shapeForm = !model.read_only && (
    <fieldset class="contents" disabled={busy}>
      <ShapeForm
        model={model}
        graph={graph}
        names={flexible.map((i) => i.name)}
        onImport={onImport}
      />
    </fieldset>
  );
  return (
    <div class="model-notices stack">
      {graph.blockers.map((blocker) => (
        <p class="notice error">
          <strong>This model can be shown but not run.</strong> {blocker.detail}
        </p>
      ))}
      {graph.blockers.some((blocker) => blocker.code === "weights_needed") &&
        graph.format === "keras" &&
        !model.read_only && (
          <label class="field">
            Weights file{busy && ", uploading…"}
            <input
              type="file"
              disabled={busy}
              onChange={({ currentTarget }) => {
                const weights = takeFile(currentTarget);
                if (weights)
                  run(() => upload<Model>(path, { weights }).done.then((m) => m && onImport(m)));
              }}
            />
          </label>
        )}
      {graph.shapes_needed.length > 0 ? (
        <div class="notice warning stack">
          The model leaves its input size open. {model.read_only ? "Its owner can give" : "Give"}{" "}
          one to estimate and run it.
          {shapeForm}
        </div>
      ) : (
        shapeForm &&
        flexible.length > 0 && (
          <details>
            <summary>Input shapes</summary>
            {shapeForm}
          </details>
        )
      )}
      {graph.signatures.length > 1 && !model.read_only && (
        <select
          aria-label="Open another signature"
          value=""
          disabled={busy}
          onChange={({ currentTarget: { value: signature } }) =>
            run(() => api<Model>("POST", path, { signature }).then(onImport))
          }
        >
          <option value="">Open another signature…</option>
          {graph.signatures.map((name) => (
            <option value={name}>{name}</option>
          ))}
        </select>
      )}
      <ErrorNotice error={error} />
      {graph.notes.map((note) => (
        <p class="notice">{note}</p>
      ))}
      {graph.repairs.length > 0 && (
        <details>
          <summary>{plural(graph.repairs.length, "repair")} made while reading the file</summary>
          <ul class="muted">
            {graph.repairs.map((repair) => (
              <li>{repair}</li>
            ))}
          </ul>
        </details>
      )}
    </div>
  );
}

function isOpen({ shape, batch_axis = 0 }: Graph["inputs"][number]): boolean {
  return shape?.some((size, axis) => size === null && axis !== batch_axis) ?? true;
}

export function ShapeForm({
  model,
  graph,
  names,
  onImport,
}: Props & { graph?: Graph; names: string[] }) {
  const { run, error, busy } = useAction();
  const submit = (values: FormData) => {
    const sizes = (name: string) => textOf(values, name).match(/\d+/g)?.map(Number) ?? [];
    const input_shapes = Object.fromEntries(names.map((name) => [name, sizes(name)]));
    run(() => api<Model>("POST", `models/${model.id}/import/`, { input_shapes }).then(onImport));
  };
  return (
    <Form class="stack" busy={busy} onSubmit={submit}>
      {names.map((name) => {
        const input = graph?.inputs.find((candidate) => candidate.name === name);
        const mayBeScalar = !input?.shape?.length;
        return (
          <label class="field">
            {name} ({shape(input?.shape ?? null)}){!input?.batch_axis && ", batch first"}
            {mayBeScalar && ", or “scalar”"}
            <input
              name={name}
              defaultValue={input?.example ? input.example.join(", ") || "scalar" : undefined}
              pattern={mayBeScalar ? `${SIZES}|\\s*scalar\\s*` : SIZES}
              title="Whole numbers, such as 1, 224, 224, 3. Give a size in place of -1 or None."
              placeholder="1, 224, 224, 3"
              required
            />
          </label>
        );
      })}
      <button>Use these shapes</button>
      <ErrorNotice error={error} />
    </Form>
  );
}
