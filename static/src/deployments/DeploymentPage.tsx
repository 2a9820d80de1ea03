import { useEffect } from "preact/hooks";

import { leave, useAction } from "../actions";
import { api } from "../api";
import { ActionError } from "../components/ActionError";
import { ErrorNotice } from "../components/basics";
import { useLoaded } from "../hooks";
import type { Deployment, DeploymentFigures, Job, Manifest } from "../types";
import { Calling } from "./Calling";
import { Controls, isActive } from "./Controls";
import { DeploymentBadge } from "./DeploymentBadge";
import { LiveFigures } from "./LiveFigures";
import { TryServed } from "./TryServed";
import { useLive } from "./useLive";

async function look(id: number) {
  const path = `deployments/${id}/`;
  const deployment = await api<Deployment>("GET", path);
  if (!isActive(deployment)) return { deployment };
  // It has none while nothing listens, and its state then says why.
  const figures = await api<DeploymentFigures>("GET", `${path}figures/`).catch(() => undefined);
  return { deployment, figures };
}

export function DeploymentPage({ id }: { id: number }) {
  const { value, error, reload } = useLive(() => look(id), 1000);
  const action = useAction();
  // A refusal to start or stop was about the state before.
  useEffect(action.clearError, [value?.deployment.state]);
  if (error?.code === "not_found")
    return (
      <div class="card empty stack">
        <h1>This deployment was deleted</h1>
        <a href="/deployments/">Your deployments</a>
      </div>
    );
  if (!value) return <ErrorNotice error={error?.message} />;
  const { deployment } = value;
  // Old figures must not pass for live ones.
  const figures = error ? undefined : value.figures;
  const onDeleted = () => leave("/deployments/");
  return (
    <div class="stack deployment">
      <div class="row several-lines">
        <h1>{deployment.name}</h1>
        <span role="status">{!error && <DeploymentBadge state={deployment.state} />}</span>
        <span class="grow muted origin-of">
          {deployment.model_name}, from{" "}
          <a href={`/jobs/${deployment.job}/`}>partition {deployment.job}</a>
        </span>
        <Controls deployment={deployment} action={action} onChange={reload} onDeleted={onDeleted} />
      </div>
      <ActionError action={action} />
      <ErrorNotice error={error?.message} />
      {!error && <Standing deployment={deployment} problem={figures?.problem} />}
      {figures && <LiveFigures figures={figures} generates={deployment.generates} />}
      <Using deployment={deployment} />
    </div>
  );
}

function Standing({ deployment, problem }: { deployment: Deployment; problem?: string | null }) {
  const { state, message, error } = deployment;
  if (state === "failed")
    return <ErrorNotice error={`${error?.detail ?? "It failed."} Press Start to try again.`} />;
  if (state === "stopped")
    return <p class="notice">It is stopped, and answers no requests. Start loads its stages.</p>;
  // A machine's absence shows in the figures before the deployment's row knows of it.
  const trouble = error?.detail ?? (state === "ready" && problem);
  if (trouble)
    return (
      <p class="notice warning" role="alert">
        {trouble}
      </p>
    );
  return state === "starting" ? <p class="notice running">{message || "Starting."}</p> : null;
}

function Using({ deployment }: { deployment: Deployment }) {
  const load = async () => (await api<Job>("GET", `jobs/${deployment.job}/`)).result as Manifest;
  const { value: manifest, error } = useLoaded(load);
  if (!manifest) return <ErrorNotice error={error} />;
  return (
    <>
      <TryServed deployment={deployment} manifest={manifest} />
      <Calling deployment={deployment} manifest={manifest} />
    </>
  );
}
