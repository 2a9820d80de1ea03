import { useEffect, useState } from "preact/hooks";

import { api, listAll } from "../api";
import { ErrorNotice } from "../components/basics";
import { useLoaded } from "../hooks";
import { JobStatus } from "../jobs/JobStatus";
import { useJob } from "../jobs/useJob";
import { ShapeForm } from "../studio/ModelNotices";
import { Studio } from "../studio/Studio";
import type { Graph, Job, Model, Plan, SavedTarget, Target } from "../types";

async function loadStudio(id: number) {
  const model = await api<Model>("GET", `models/${id}/`);
  if (model.state !== "ready") return { model };
  const [graph, plans, saved, builtin] = await Promise.all([
    api<Graph>("GET", `models/${id}/graph/`),
    listAll<Plan>("plans/", `model=${id}`),
    listAll<SavedTarget>("targets/"),
    api<Target[]>("GET", "targets/builtin/"),
  ]);
  if (!plans.length) plans.push(await api<Plan>("POST", "plans/", { model: id, cuts: [] }));
  const suited = builtin.filter((target) => target.formats.includes(graph.format));
  const targets = {
    builtin: suited,
    saved: saved.filter((own) => suited.some(({ name }) => name === own.target)),
  };
  return { model, ready: { graph, plans, targets } };
}

export function StudioPage({ id }: { id: number }) {
  const { value, error, reload } = useLoaded(() => loadStudio(id));
  const [reading, setReading] = useState<number | null>(null);
  if (!value) return <ErrorNotice error={error} />;
  const { model, ready } = value;
  const onImport = (changed: Model) =>
    changed.id === id ? setReading(changed.job) : location.assign(`/models/${changed.id}/`);
  if (ready && !reading) return <Studio model={model} {...ready} onImport={onImport} />;
  const jobId = reading ?? model.job!;
  const onEnd = (job: Job) => {
    if (job.state === "succeeded") location.reload();
    else if (job.error?.code === "shape_needed") reload();
  };
  return (
    <div class="card stack importing">
      <h1>Importing {model.name}</h1>
      <ImportStatus key={jobId} id={jobId} onEnd={onEnd} />
      {model.state === "needs_input" && (
        <ShapeForm model={model} names={model.facts.shapes_needed ?? []} onImport={onImport} />
      )}
      <a href={ready ? location.href : "/"}>Back to the {ready ? "studio" : "library"}</a>
    </div>
  );
}

function ImportStatus({ id, onEnd }: { id: number; onEnd: (job: Job) => void }) {
  const live = useJob(id);
  useEffect(() => live.job && onEnd(live.job), [live.job?.state]);
  return <JobStatus live={live} />;
}
