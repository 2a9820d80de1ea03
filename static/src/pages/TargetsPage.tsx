import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { api, listAll } from "../api";
import { ErrorNotice, Form, Table, textOf } from "../components/basics";
import { Field, NumberField } from "../components/fields";
import { DeleteButton } from "../components/RowActions";
import { bytes, milliseconds } from "../format";
import { useLoaded, usePolling, useRefreshed } from "../hooks";
import type { SavedTarget, Target, Worker } from "../types";

const LINKS = {
  "same-machine": "Same machine",
  gigabit: "Gigabit Ethernet",
  wifi: "Wi-Fi",
  "4g": "4G",
};

function bodyOf(values: FormData) {
  const number = (name: string, unit = 1) =>
    textOf(values, name) ? Number(textOf(values, name)) * unit : null;
  const link = textOf(values, "link");
  const memory = number("memory", 1e6);
  return {
    name: textOf(values, "name"),
    target: textOf(values, "target"),
    threads: number("threads"),
    memory_limit: memory && Math.round(memory),
    slowdown: number("slowdown") ?? 1,
    resource: textOf(values, "resource"),
    ...(link
      ? { link }
      : { bandwidth_mbps: number("bandwidth"), latency_ms: number("latency") ?? 0 }),
  };
}

/** Only what was edited, so that another tab's change to the rest stays. */
function changesTo(target: SavedTarget, body: object) {
  const isEdited = ([key, value]: [string, unknown]) => value !== target[key as keyof SavedTarget];
  return Object.fromEntries(Object.entries(body).filter(isEdited));
}

interface OpenForm {
  key: number;
  /** The target that is edited. Without one, the form adds a target. */
  id?: number;
}

export function TargetsPage() {
  const { value: saved = [], error, reload } = useRefreshed(() => listAll<SavedTarget>("targets/"));
  const { value: builtin = [] } = useLoaded(() => api<Target[]>("GET", "targets/builtin/"));
  // Each opening has its own key, so that a late answer closes only the form that it is for.
  const [form, setForm] = useState<OpenForm>({ key: 0 });
  const open = (id?: number) => setForm(({ key }) => ({ key: key + 1, id }));
  const closeIf = (isOver: (shown: OpenForm) => boolean) =>
    setForm((shown) => (isOver(shown) ? { key: shown.key + 1 } : shown));
  const action = useAction();
  const save = (values: FormData, editing?: SavedTarget) =>
    action.run(async () => {
      const body = bodyOf(values);
      const request = editing
        ? api("PATCH", `targets/${editing.id}/`, changesTo(editing, body))
        : api("POST", "targets/", body);
      await request.catch((failure: Error) => {
        // Another target's form may be open by now.
        throw new Error(`Saving “${body.name}” failed. ${failure.message}`);
      });
      closeIf(({ key }) => key === form.key);
      reload();
    });
  const onDelete = (target: SavedTarget) => {
    closeIf(({ id }) => id === target.id);
    reload();
  };
  const onCancel = () => (open(), action.clearError());
  const formProps = { builtin, busy: action.busy, onSubmit: save, onCancel };
  return (
    <div class="stack roomy">
      <h1>Targets and workers</h1>
      <p class="muted">
        Describe a device or server here, and choose it for a stage. Estimates and auto-split
        respect its limits, and a benchmark emulates its link and speed. A plan keeps the settings
        that it was given.
      </p>
      {form.id ? (
        <CurrentTargetForm key={form.key} id={form.id} {...formProps} />
      ) : (
        <TargetForm key={form.key} {...formProps} />
      )}
      <ErrorNotice error={error ?? action.error} />
      <div class="card">
        <Table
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
          empty="No targets of your own yet. The built-in ones below run on the worker's machine."
          ids={saved.map(({ id }) => id)}
          rows={saved.map((own) => [
            own.name,
            own.target + (own.resource ? ` at ${own.resource}` : ""),
            own.threads ?? "any",
            own.memory_limit ? bytes(own.memory_limit) : "none",
            own.bandwidth_mbps ? `${own.bandwidth_mbps} Mbit/s` : "local",
            milliseconds(own.latency_ms),
            `${own.slowdown} ×`,
            <>
              <button
                class="quiet"
                disabled={action.busy && own.id === form.id}
                onClick={() => open(own.id)}
              >
                Edit
              </button>
              <DeleteButton
                path={`targets/${own.id}/`}
                name={own.name}
                onChange={() => onDelete(own)}
              />
            </>,
          ])}
        />
      </div>
      <Workers />
      <h2>Built-in targets</h2>
      <div class="card">
        <Table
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
    </div>
  );
}

function Workers() {
  const { value: workers, reload } = useLoaded(() => listAll<Worker>("workers/"));
  usePolling(reload, true);
  return (
    <>
      <h2>Workers</h2>
      <div class="card">
        <Table
          columns={["Name", "Cores>", "Last heard from", "Can run"]}
          empty={
            workers && "No worker is online, so jobs will wait. Start one with: stagecut worker"
          }
          rows={(workers ?? []).map(({ name, cores, heartbeat_at, abilities }) => [
            <span class="nowrap">{name}</span>,
            cores,
            <span class="nowrap">{new Date(heartbeat_at).toLocaleTimeString()}</span>,
            abilities.join(", "),
          ])}
        />
      </div>
    </>
  );
}

interface FormProps {
  builtin: Target[];
  busy: boolean;
  onSubmit: (values: FormData, editing?: SavedTarget) => void;
  onCancel: () => void;
}

/** The target as it is when its form opens. The list may be hours old. */
function CurrentTargetForm({ id, ...props }: FormProps & { id: number }) {
  const { value, error } = useLoaded(() => api<SavedTarget>("GET", `targets/${id}/`));
  if (value) return <TargetForm editing={value} {...props} />;
  return (
    <div class="card row">
      <div class="grow">
        {error ? <ErrorNotice error={error} /> : <p class="muted">Loading the target…</p>}
      </div>
      <button onClick={props.onCancel}>Cancel</button>
    </div>
  );
}

function TargetForm(props: FormProps & { editing?: SavedTarget }) {
  const { builtin, editing } = props;
  const [preset, setPreset] = useState(editing ? "" : "same-machine");
  const number = (
    name: string,
    label: string,
    value: number | null | undefined,
    placeholder: string,
  ) => <NumberField {...{ name, label, value, placeholder }} />;
  return (
    <Form class="card form-grid" onSubmit={(values) => props.onSubmit(values, editing)}>
      <label class="field">
        Name
        <input name="name" defaultValue={editing?.name} placeholder="phone" required />
      </label>
      <label class="field">
        Runtime, precision and device
        <select name="target">
          {builtin.map(({ name, label }) => (
            <option value={name} selected={name === editing?.target}>
              {label}
            </option>
          ))}
        </select>
      </label>
      {number("threads", "Threads", editing?.threads, "Any")}
      {number(
        "memory",
        "Memory limit in MB",
        editing?.memory_limit && editing.memory_limit / 1e6,
        "None",
      )}
      {number("slowdown", "Times slower than the worker", editing?.slowdown, "1")}
      <label class="field">
        Link
        <select
          name="link"
          value={preset}
          onChange={(event) => setPreset(event.currentTarget.value)}
        >
          {Object.entries(LINKS).map(([name, label]) => (
            <option value={name}>{label}</option>
          ))}
          <option value="">Own figures</option>
        </select>
      </label>
      {!preset && number("bandwidth", "Bandwidth in Mbit/s", editing?.bandwidth_mbps, "Local")}
      {!preset && number("latency", "One-way latency in ms", editing?.latency_ms, "0")}
      <Field
        name="resource"
        label="Ray resource, to run elsewhere"
        value={editing?.resource ?? ""}
        placeholder="None"
      />
      <div class="row">
        <button class="primary grow" disabled={props.busy}>
          {editing ? "Save the target" : "Add the target"}
        </button>
        {editing && (
          <button type="button" onClick={props.onCancel}>
            Cancel
          </button>
        )}
      </div>
    </Form>
  );
}
