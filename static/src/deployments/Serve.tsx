import { useState } from "preact/hooks";

import { leave } from "../actions";
import { api, listAll } from "../api";
import { Dialog, Loaded } from "../components/Dialog";
import { Advanced, Field, NumberField } from "../components/fields";
import { textOf } from "../components/Form";
import type { Deployment, Job, Manifest } from "../types";
import { DeploymentBadge } from "./DeploymentBadge";
import { useLive } from "./useLive";

const ENDINGS = /\.(onnx|keras|h5|tflite|pb|zip)$/i;

/** One that fits into an address, and is not taken. */
function freeName(modelName: string, taken: Deployment[]): string {
  const words = modelName.replace(ENDINGS, "").split("/").at(-1)!.toLowerCase();
  const stem =
    words
      .match(/[a-z0-9][a-z0-9._]*/g)
      ?.join("-")
      .slice(0, 56) ?? "model";
  for (let number = 1; ; number++) {
    const name = number > 1 ? `${stem}-${number}` : stem;
    if (!taken.some((other) => other.name === name)) return name;
  }
}

/** Makes a deployment of a finished partition. */
export function ServeButton({ job, manifest }: { job: Job; manifest: Manifest }) {
  const [isOpen, setOpen] = useState(false);
  const { generation } = manifest;
  const serve = async (values: FormData) => {
    const given = ["context", "streams"].filter((key) => textOf(values, key));
    const load = Object.fromEntries(given.map((key) => [key, Number(textOf(values, key))]));
    const body = { job: job.id, name: textOf(values, "name"), ...load };
    const { id } = await api<Deployment>("POST", "deployments/", body);
    await leave(`/deployments/${id}/`);
  };
  const planned = (value: number | null) => value?.toString() ?? "The usual";
  return (
    <>
      <button onClick={() => setOpen(true)}>Serve</button>
      {isOpen && (
        <Dialog
          verb="Serve"
          subject={job.model_name}
          onConfirm={serve}
          onClose={() => setOpen(false)}
        >
          <p class="muted">
            Its stages stay loaded, and answer requests that carry one of your API tokens.
          </p>
          <Loaded
            load={() => listAll<Deployment>("deployments/")}
            waiting="Looking for a free name…"
          >
            {(all) => (
              <>
                <Field
                  name="name"
                  label="Name, which clients call the model"
                  value={freeName(job.model_name, all)}
                  maxLength={63}
                  required
                />
                {all.length > 0 && <a href="/deployments/">Your deployments ({all.length})</a>}
              </>
            )}
          </Loaded>
          {generation && (
            <Advanced>
              <NumberField
                name="context"
                label="Context"
                min={2}
                step={1}
                placeholder={planned(generation.context)}
              />
              <NumberField
                name="streams"
                label="Streams"
                min={1}
                step={1}
                placeholder={planned(generation.streams)}
              />
            </Advanced>
          )}
        </Dialog>
      )}
    </>
  );
}

/** The deployments that a partition already has. */
export function ServedAs({ job }: { job: number }) {
  const { value } = useLive(() => listAll<Deployment>("deployments/", `job=${job}`), 5000);
  if (!value?.length) return null;
  return (
    <p class="row several-lines">
      <span class="muted">Served as</span>
      {value.map(({ id, name, state }) => (
        <span key={id}>
          <a href={`/deployments/${id}/`}>{name}</a> <DeploymentBadge state={state} />
        </span>
      ))}
    </p>
  );
}
