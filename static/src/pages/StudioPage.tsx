import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";

import { leave, useAction } from "../actions";
import { api, ApiError } from "../api";
import { ErrorNotice } from "../components/basics";
import { ParcelZone } from "../components/DropZone";
import { useLoaded, useQuery } from "../hooks";
import { JobStatus } from "../jobs/JobStatus";
import { isActive, useJob } from "../jobs/useJob";
import { outlined } from "../studio/outline";
import { ShapeForm, type StartImport } from "../studio/ShapeForm";
import { asShown } from "../studio/state";
import { Studio } from "../studio/Studio";
import { loadLists } from "../studio/useLists";
import type { Graph, Job, Model, Outline, Plan } from "../types";
import { canFetchAgain } from "./JobPage";
import { membersIn, parcelOf } from "./modelParcels";

async function loadGraph(id: number) {
  const [graph, outline] = await Promise.all([
    api<Graph>("GET", `models/${id}/graph/`),
    api<Outline>("GET", `models/${id}/outline/`),
  ]);
  return asShown(outlined(graph, outline));
}

async function loadStudio(id: number) {
  const model = await api<Model>("GET", `models/${id}/`);
  if (model.state !== "ready") return { model };
  const [graph, lists] = await Promise.all([
    loadGraph(id).catch((error: ApiError) =>
      error.code === "unsupported_version" ? error : Promise.reject(error),
    ),
    loadLists(id),
  ]);
  if (graph instanceof ApiError) return { model, unreadable: graph.message };
  const { plans } = lists;
  if (!plans.length && model.read_only) throw new Error("The model's owner has no plan for it.");
  if (!plans.length) plans.push(await api<Plan>("POST", "plans/", { model: id, cuts: [] }));
  return { model, ready: { graph, lists } };
}

function explainRefusal(failure: ApiError): never {
  if (failure.code !== "model_changed") throw failure;
  throw new Error("This model was given its input shapes elsewhere. Reload to see them.");
}

export function StudioPage({ id }: { id: number }) {
  const { value, error, reload } = useLoaded(() => loadStudio(id));
  // In the address, so that a reload goes on following the import and shows how it ends.
  const [reading, setReading] = useQuery("reading");
  const [importJob, setImportJob] = useQuery("import");
  useEffect(() => void (value?.ready && setImportJob("")), [value]);
  // An import that fails takes its model along, and only its job can say why.
  if (!value && error && importJob) return <Importing name="a model" job={Number(importJob)} />;
  if (!value) return <ErrorNotice error={error} />;
  const { model, ready, unreadable } = value;
  const startImport: StartImport = async (request) => {
    const changed = await request();
    if (changed?.id === id) setReading(String(changed.job));
    else if (changed) await leave(`/models/${changed.id}/`);
  };
  if (ready && !reading) return <Studio model={model} {...ready} startImport={startImport} />;
  if (unreadable && !reading)
    return <ImportAgain model={model} cause={unreadable} startImport={startImport} />;
  const jobId = Number(reading) || model.job!;
  const studio = new URL(location.href);
  studio.searchParams.delete("reading");
  const onEnd = (job: Job) => {
    if (job.state === "succeeded") location.replace(studio);
    else if (job.model && !ready && job.error) reload();
  };
  return (
    <Importing name={model.name} job={jobId} back={ready && studio.href} onEnd={onEnd}>
      {"files_needed" in model.facts && !model.read_only && (
        <ParcelZone<Model>
          title="Drop the missing file here"
          hint="What you have uploaded is kept."
          parcels={(picked) =>
            Promise.resolve([parcelOf(`models/${id}/import/`, membersIn(picked))])
          }
          onCreated={(changed) => setReading(String(changed.job))}
        />
      )}
      {model.state === "needs_input" && model.facts.shapes_needed && !model.read_only && (
        <ShapeForm
          model={model}
          names={model.facts.shapes_needed}
          startImport={(request) => startImport(request).catch(explainRefusal)}
        />
      )}
    </Importing>
  );
}

function ImportAgain(props: { model: Model; cause: string; startImport: StartImport }) {
  const { model, cause, startImport } = props;
  const { run, error, busy } = useAction();
  const start = () => startImport(() => api<Model>("POST", `models/${model.id}/import/`, {}));
  return (
    <div class="card stack importing">
      <h1>{model.name}</h1>
      <ErrorNotice error={error ?? cause} />
      {model.read_only ? (
        <p>Its owner can import it again.</p>
      ) : (
        <button disabled={busy} onClick={() => run(start)}>
          Import it again
        </button>
      )}
    </div>
  );
}

function TryAgain({ job }: { job: number }) {
  const { run, error, busy } = useAction();
  const open = (again: Job) => leave(`/models/${again.model}/?import=${again.id}`);
  const start = () => run(() => api<Job>("POST", `jobs/${job}/rerun/`).then(open));
  return (
    <>
      <button disabled={busy} onClick={start}>
        Try again
      </button>
      <ErrorNotice error={error} />
    </>
  );
}

interface Props {
  name: string;
  job: number;
  back?: string;
  onEnd?: (job: Job) => void;
  children?: ComponentChildren;
}

function Importing({ name, job, back, onEnd, children }: Props) {
  const live = useJob(job);
  useEffect(() => live.job && onEnd?.(live.job), [live.job?.id, live.job?.state]);
  return (
    <div class="card stack importing">
      <h1>Importing {name}</h1>
      <JobStatus live={live} />
      {children}
      {live.job && !isActive(live.job) && canFetchAgain(live.job) && <TryAgain job={job} />}
      <a href={back ?? "/"}>Back to the {back ? "studio" : "library"}</a>
    </div>
  );
}
