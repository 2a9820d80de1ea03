import { useRef } from "preact/hooks";

import { useAction } from "../actions";
import { api, upload } from "../api";
import { ErrorNotice, NoteList } from "../components/basics";
import { plural } from "../format";
import type { Graph, Input, Model } from "../types";
import { takeFile } from "./files";
import { ShapeForm, type StartImport, type TakeUnsent } from "./ShapeForm";

const RELOADS = "The studio then reloads with its plan, and empties the job forms.";

interface Props {
  model: Model;
  graph: Graph;
  startImport: StartImport;
}

/** What reading the file found: blockers, questions and repairs. */
export function ModelNotices({ model, graph, startImport }: Props) {
  const { run, error, busy } = useAction();
  const path = `models/${model.id}/import/`;
  // A language model's inputs depend on each other, so it is sized by its dimensions.
  const flexible = graph.inputs.filter(
    (input) =>
      input.name in (model.options.input_shapes ?? {}) || (isOpen(input) && !graph.generates),
  );
  const takeUnsent = useRef<TakeUnsent>(null);
  // The page reloads afterwards, so shapes that are typed and not yet sent go along.
  const sendWeights = (weights: File) => {
    const fields: Record<string, File | string> = { weights, reading: model.reading };
    const shapes = takeUnsent.current?.();
    if (shapes) fields.input_shapes = JSON.stringify(shapes);
    return startImport(() => upload<Model>(path, fields).done);
  };
  const shapeForm = !model.read_only && (
    <fieldset class="contents" disabled={busy}>
      <ShapeForm
        model={model}
        graph={graph}
        names={flexible.map((i) => i.name)}
        startImport={startImport}
        takeUnsent={takeUnsent}
      />
      <span class="muted">{RELOADS}</span>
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
                if (weights) run(async () => await sendWeights(weights));
              }}
            />
            <span class="muted">{RELOADS}</span>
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
            run(() => startImport(() => api<Model>("POST", path, { signature })))
          }
        >
          <option value="">Open another signature…</option>
          {graph.signatures.map((name) => (
            <option value={name}>{name}</option>
          ))}
        </select>
      )}
      <ErrorNotice error={error} />
      {!graph.generates && graph.notes.map((note) => <p class="notice">{note}</p>)}
      {graph.repairs.length > 0 && (
        <details>
          <summary>{plural(graph.repairs.length, "repair")} made while reading the file</summary>
          <NoteList notes={graph.repairs} />
        </details>
      )}
    </div>
  );
}

function isOpen({ shape, batch_axis = 0 }: Input): boolean {
  return shape?.some((size, axis) => size === null && axis !== batch_axis) ?? true;
}
