import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { api, listAll } from "../api";
import { ErrorNotice, TableCard } from "../components/basics";
import { DialogButton, Loaded } from "../components/Dialog";
import { type Edited, Form } from "../components/Form";
import { DeleteButton } from "../components/RowActions";
import { useSeen } from "../components/seen";
import { bytes, milliseconds } from "../format";
import { useLoaded, usePolling, useRefreshed } from "../hooks";
import type { BuiltinTarget, JoinedMachine, SavedTarget, Worker } from "../types";
import { CacheSection } from "./CacheUse";
import { changesOf, TargetFields, targetOf } from "./TargetFields";

export function TargetsPage() {
  const { value, error, reload } = useRefreshed(() => listAll<SavedTarget>("targets/"));
  const saved = value ?? [];
  const { value: builtin = [] } = useLoaded(() => api<BuiltinTarget[]>("GET", "targets/builtin/"));
  const { value: machines = [] } = useRefreshed(() => listAll<JoinedMachine>("machines/"));
  const choices = { builtin, machines };
  return (
    <div class="stack roomy">
      <h1>Targets and workers</h1>
      <p class="muted">
        Describe a device or server here, and choose it for a stage. Estimates and auto-split
        respect its limits, and a benchmark emulates its link and speed. On one of your{" "}
        <a href="/machines/">machines</a>, those are measured. A plan keeps the settings that it was
        given.
      </p>
      <NewTarget choices={choices} onAdded={reload} />
      <ErrorNotice error={error} />
      <TableCard
        columns={[
          "Name",
          "Runs on",
          "Threads>",
          "Memory limit>",
          "Bandwidth>",
          "Latency>",
          "Slower by>",
          "",
        ]}
        empty={
          value &&
          "No targets of your own yet. The built-in ones below run on the worker's machine."
        }
        ids={saved.map(({ id }) => id)}
        rows={saved.map((target) => [
          target.name,
          [target.target, target.machine_name || target.resource].filter(Boolean).join(" at "),
          target.threads ?? "any",
          target.memory_limit ? bytes(target.memory_limit) : "none",
          ...(target.machine_name
            ? ["measured", "measured", "measured"]
            : [
                target.bandwidth_mbps ? `${target.bandwidth_mbps} Mbit/s` : "local",
                milliseconds(target.latency_ms),
                `${target.slowdown} ×`,
              ]),
          <>
            <EditTarget target={target} choices={choices} onChange={reload} />
            <DeleteButton path={`targets/${target.id}/`} name={target.name} onChange={reload} />
          </>,
        ])}
      />
      <Workers />
      <CacheSection />
      <h2>Built-in targets</h2>
      <TableCard
        columns={["Name", "Is", "Precision", "Device", "Trains", "State"]}
        rows={builtin.map((target) => [
          <code class="nowrap">{target.name}</code>,
          target.label,
          target.precision,
          target.device.length > 3 ? `${target.device}, emulated` : target.device.toUpperCase(),
          target.trains ? "yes" : "no",
          target.unavailable ? `Unavailable: ${target.unavailable}` : "Available",
        ])}
      />
    </div>
  );
}

function Workers() {
  const { value: workers, reload } = useLoaded(() => listAll<Worker>("workers/"));
  usePolling(reload, true);
  return (
    <>
      <h2>Workers</h2>
      <TableCard
        columns={["Name", "Cores>", "Last heard from", "Can run"]}
        empty={workers && "No worker is online, so jobs will wait. Start one with: stagecut worker"}
        rows={(workers ?? []).map(({ name, cores, heartbeat_at, abilities }) => [
          <span class="nowrap">{name}</span>,
          cores,
          <span class="nowrap">{new Date(heartbeat_at).toLocaleTimeString()}</span>,
          abilities.join(", "),
        ])}
      />
    </>
  );
}

interface Choices {
  builtin: BuiltinTarget[];
  machines: JoinedMachine[];
}

function NewTarget({ choices, onAdded }: { choices: Choices; onAdded: () => void }) {
  const { run, error, busy, clearError } = useAction();
  const [added, setAdded] = useState(0);
  const add = (values: FormData) =>
    run(async () => {
      await api("POST", "targets/", targetOf(values));
      setAdded(added + 1);
      onAdded();
    });
  return (
    <>
      <Form class="card form-grid" busy={busy} onSubmit={add} onInput={clearError}>
        <TargetFields key={added} {...choices} />
        <button class="primary" disabled={choices.builtin.length === 0}>
          Add the target
        </button>
      </Form>
      <ErrorNotice error={error} />
    </>
  );
}

function EditTarget(props: { target: SavedTarget; choices: Choices; onChange: () => void }) {
  const { target, choices, onChange } = props;
  const path = `targets/${target.id}/`;
  const seen = useSeen(path);
  const load = async () => {
    const current = await api<SavedTarget>("GET", path);
    seen.note({ ...current, copies: undefined });
    return current;
  };
  const save = (values: FormData, edited: Edited) =>
    seen.patch(changesOf(values, edited)).then(onChange);
  return (
    <DialogButton verb="Edit" subject={target.name} confirm="Save the target" onConfirm={save}>
      <Loaded load={load} waiting="Loading the target…">
        {(saved) => (
          <div class="fields" style={{ alignItems: "end" }}>
            <TargetFields {...choices} saved={saved} />
          </div>
        )}
      </Loaded>
    </DialogButton>
  );
}
