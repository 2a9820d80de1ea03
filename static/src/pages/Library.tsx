import { useRef, useState } from "preact/hooks";

import { leave, useAction } from "../actions";
import { api, listAll } from "../api";
import { ErrorNotice, TableCard } from "../components/basics";
import { DownloadModel } from "../components/DownloadModel";
import { ParcelZone } from "../components/DropZone";
import { RowActions } from "../components/RowActions";
import { Share } from "../components/Share";
import { bytes, count, moment } from "../format";
import { useLoaded, usePolling, useRefreshed } from "../hooks";
import { useJob } from "../jobs/useJob";
import type { Model, ReadFacts, Sources, Upload, ZooEntry } from "../types";
import { TrainedModels } from "../zoo/TrainedModels";
import { modelParcels } from "./modelParcels";
import { HubCard, ServerCard } from "./ModelSources";
import { UnfinishedUploads } from "./UnfinishedUploads";

const open = (model: Model) => leave(`/models/${model.id}/?import=${model.job}`);

/** Leaving would lose what is being typed there. */
const isInDialog = () => !!document.querySelector("dialog[open]");

export function Library() {
  const { value: models, error, reload } = useRefreshed(() => listAll<Model>("models/"));
  const { value: sources } = useLoaded(() => api<Sources>("GET", "sources/"));
  const unfinished = useRefreshed(() => listAll<Upload>("uploads/"));
  const [isSending, setSending] = useState(false);
  // For a start that ends long after it was pressed.
  const sending = useRef(isSending);
  sending.current = isSending;
  const [uploaded, setUploaded] = useState<Model[]>([]);
  usePolling(reload, models?.some((model) => model.state === "importing") ?? false);
  const onCreated = (model: Model, among: number) => {
    if (among === 1 && !isInDialog()) return open(model);
    setUploaded((earlier) => [...earlier, model]);
    reload();
    unfinished.reload();
  };
  // Leaving would also interrupt an upload.
  const onPicked = (model: Model) => onCreated(model, isSending ? 2 : 1);
  const roots = sources?.server_folders ?? [];
  return (
    <div class="stack roomy">
      <h1>Library</h1>
      <div class="sources">
        <ParcelZone<Model>
          title="Drop a model here"
          hint="ONNX, Keras, TFLite, TensorFlow, or a checkpoint with safetensors. If it has several files, give them together, or their folder."
          parcels={modelParcels}
          onCreated={onCreated}
          onBusy={(busy) => (setSending(busy), unfinished.reload())}
        />
        {(sources?.hub || roots.length > 0) && (
          <div class="stack">
            {sources?.hub && <HubCard onCreated={onPicked} />}
            {roots.length > 0 && <ServerCard roots={roots} onCreated={onPicked} />}
          </div>
        )}
      </div>
      {!isSending && (
        <UnfinishedUploads
          uploads={unfinished.value ?? []}
          onCreated={onPicked}
          onChange={unfinished.reload}
        />
      )}
      {uploaded.map((model) => (
        <ImportFailure key={model.id} model={model} />
      ))}
      <ErrorNotice error={error} />
      {!!models?.length && <OwnModels models={models} reload={reload} />}
      <TrainedModels
        own={models?.map(({ id }) => id) ?? []}
        mayLeave={() => !sending.current && !isInDialog()}
        onChange={reload}
      />
      <Fixtures onCreated={onPicked} />
    </div>
  );
}

/** A model that cannot be imported leaves the list, so the reason is shown here. */
function ImportFailure({ model }: { model: Model }) {
  const { job } = useJob(model.job!);
  const failure = job?.error;
  if (failure?.code === "weights_needed" && job?.model)
    return <p class="notice warning">{model.name} is missing a file. Open it to add that.</p>;
  if (failure?.data?.inputs)
    return <p class="notice warning">{model.name} needs an input size. Open it to give one.</p>;
  return <ErrorNotice error={failure && `${model.name} was not imported. ${failure.detail}`} />;
}

function standing({ state, facts, untrained }: Model): string {
  if (state === "importing") return "importing";
  if ("files_needed" in facts) return "needs a file";
  if (facts.shapes_needed?.length) return "needs a shape";
  if (!("runnable" in facts && facts.runnable)) return "cannot run";
  if (facts.generates) return "language model";
  return untrained ? "untrained" : facts.states ? "keeps state" : "";
}

function Origin({ model: { hub, server_path } }: { model: Model }) {
  const whole = hub ? `hf:${hub}` : server_path;
  return whole ? (
    <div class="origin muted" title={whole}>
      {hub ? whole.replace(/(@[0-9a-f]{7})[0-9a-f]{33}/, "$1") : whole}
    </div>
  ) : null;
}

function factCells({ format, nodes, params, flops }: Partial<ReadFacts>) {
  const totals = [params, flops].map((value) => (value ? count(value) : ""));
  return [format, nodes?.toLocaleString("en"), ...totals];
}

function OwnModels({ models, reload }: { models: Model[]; reload: () => void }) {
  return (
    <section class="stack models">
      <h2>Your models</h2>
      <TableCard
        columns={["Name", "Format", "Nodes>", "Parameters>", "FLOPs>", "Size>", "Added>", ""]}
        ids={models.map(({ id }) => id)}
        rows={models.map((model) => [
          <>
            <a href={`/models/${model.id}/`}>{model.name}</a>{" "}
            {standing(model) && <span class="badge">{standing(model)}</span>}{" "}
            {!model.read_only && model.readers.length > 0 && <span class="badge">shared</span>}
            <Origin model={model} />
          </>,
          ...factCells(model.facts),
          model.size ? bytes(model.size) : "",
          moment(model.created_at),
          model.read_only ? (
            <>
              <span class="muted">Shared by {model.owner}</span>
              <DownloadModel model={model} />
            </>
          ) : (
            <>
              <DownloadModel model={model} />
              <Share model={model} onChange={reload} />
              <RowActions path={`models/${model.id}/`} name={model.name} onChange={reload} />
            </>
          ),
        ])}
      />
    </section>
  );
}

function Fixtures({ onCreated }: { onCreated: (model: Model) => unknown }) {
  const { value: entries, error } = useLoaded(() => listAll<ZooEntry>("zoo/"));
  const action = useAction();
  const pick = (zoo: string, pretrained: boolean) =>
    action.run(() => api<Model>("POST", "models/", { zoo, pretrained }).then(onCreated));
  return (
    <section class="stack">
      <h2>Untrained models</h2>
      <p class="muted">
        Their weights are seeded random numbers, so their answers mean nothing. They are for trying
        cuts, benchmarks and training.
      </p>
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
