import { leave, useAction } from "../actions";
import { api, listAll } from "../api";
import { ErrorNotice, Table } from "../components/basics";
import { DropZone } from "../components/DropZone";
import { RowActions } from "../components/RowActions";
import { Share } from "../components/Share";
import { count, moment } from "../format";
import { useLoaded, usePolling } from "../hooks";
import type { Model } from "../types";

interface ZooEntry {
  name: string;
  summary: string;
  application: string | null;
}

const open = (model: Model) => leave(`/models/${model.id}/?import=${model.job}`);

async function modelFields(files: File[]): Promise<Record<string, File>> {
  if (files.length === 1) return { file: files[0]! };
  const heads = await Promise.all(files.map((file) => file.slice(0, 4).text()));
  const weights = heads.findIndex((head) => head.endsWith("HDF"));
  if (files.length === 2 && weights >= 0) {
    return { file: files[1 - weights]!, weights: files[weights]! };
  }
  throw new Error("Choose one file, or an architecture with its weights. Zip anything else.");
}

export function Library() {
  return (
    <div class="stack roomy">
      <h1>Library</h1>
      <DropZone<Model>
        title="Drop a model here"
        hint="Keras (.keras, .h5, or JSON with its weights), ONNX, TFLite, a frozen graph or a zipped SavedModel"
        path="models/"
        fields={modelFields}
        onDone={open}
      />
      <OwnModels />
      <Zoo />
    </div>
  );
}

function standing({ state, facts, untrained }: Model): string {
  if (state === "importing") return "importing";
  if (facts.shapes_needed?.length) return "needs a shape";
  return facts.runnable ? (untrained ? "untrained" : "") : "cannot run";
}

function OwnModels() {
  const { value: models, error, reload } = useLoaded(() => listAll<Model>("models/"));
  usePolling(reload, models?.some((model) => model.state === "importing") ?? false);
  if (!models?.length) return <ErrorNotice error={error} />;
  return (
    <section class="stack">
      <h2>Your models</h2>
      <div class="card">
        <Table
          columns={["Name", "Format", "Nodes>", "Parameters>", "FLOPs>", "Added>", ""]}
          rows={models.map((model) => [
            <>
              <a href={`/models/${model.id}/`}>{model.name}</a>{" "}
              {standing(model) && <span class="badge">{standing(model)}</span>}{" "}
              {!model.read_only && model.readers.length > 0 && <span class="badge">shared</span>}
            </>,
            model.facts.format,
            model.facts.nodes?.toLocaleString("en"),
            ...[model.facts.params, model.facts.flops].map((value) => (value ? count(value) : "")),
            moment(model.created_at),
            model.read_only ? (
              <span class="muted">Shared by {model.owner}</span>
            ) : (
              <>
                <Share model={model} onChange={reload} />
                <RowActions
                  path={`models/${model.id}/`}
                  name={model.name}
                  warning="Its plans go with it. Its jobs and their downloads stay."
                  onChange={reload}
                />
              </>
            ),
          ])}
        />
      </div>
    </section>
  );
}

function Zoo() {
  const { value: entries, error } = useLoaded(() => listAll<ZooEntry>("zoo/"));
  const action = useAction();
  const pick = (zoo: string, pretrained: boolean) =>
    action.run(() => api<Model>("POST", "models/", { zoo, pretrained }).then(open));
  return (
    <section class="stack">
      <h2>Or start from the zoo</h2>
      <p class="muted">These are untrained: their weights are seeded random numbers.</p>
      <ErrorNotice error={error ?? action.error} />
      <div class="zoo">
        {entries?.map((entry) => (
          <div class="card">
            <button class="pick" disabled={action.busy} onClick={() => pick(entry.name, false)}>
              <strong>{entry.name}</strong>
              <span class="muted">{entry.summary}</span>
            </button>
            {entry.application && (
              <button class="link" disabled={action.busy} onClick={() => pick(entry.name, true)}>
                Download with ImageNet weights
              </button>
            )}
          </div>
        ))}
      </div>
    </section>
  );
}
