import { useState } from "preact/hooks";

import { Field, NumberField, OnlyIf } from "../components/fields";
import { type Edited, textOf } from "../components/Form";
import type { SavedTarget, Target } from "../types";

const LINKS = {
  "same-machine": "Same machine",
  gigabit: "Gigabit Ethernet",
  wifi: "Wi-Fi",
  "4g": "4G",
};
const LINK_FIGURES = ["bandwidth_mbps", "latency_ms"];

export function targetOf(values: FormData) {
  const number = (name: string, unit = 1) =>
    textOf(values, name) ? Number(textOf(values, name)) * unit : null;
  const link = textOf(values, "link");
  const memory = number("memory_limit", 1e6);
  return {
    name: textOf(values, "name"),
    target: textOf(values, "target"),
    threads: number("threads"),
    memory_limit: memory && Math.round(memory),
    slowdown: number("slowdown") ?? 1,
    resource: textOf(values, "resource"),
    ...(link
      ? { link }
      : { bandwidth_mbps: number("bandwidth_mbps"), latency_ms: number("latency_ms") ?? 0 }),
  };
}

/** Only what was edited, so that another tab's change to the rest stays. */
export function changesOf(values: FormData, edited: Edited) {
  const names = [...edited, ...(edited.has("link") ? LINK_FIGURES : [])];
  return Object.fromEntries(
    Object.entries(targetOf(values)).filter(([name]) => names.includes(name)),
  );
}

export function TargetFields({ builtin, saved }: { builtin: Target[]; saved?: SavedTarget }) {
  const [preset, setPreset] = useState(saved ? "" : "same-machine");
  const number = (
    name: string,
    label: string,
    value: number | null | undefined,
    placeholder: string,
  ) => <NumberField {...{ name, label, value, placeholder }} />;
  const megabytes = saved?.memory_limit && saved.memory_limit / 1e6;
  return (
    <>
      <label class="field">
        Name
        <input name="name" defaultValue={saved?.name} placeholder="phone" required />
      </label>
      <label class="field">
        Runtime, precision and device
        <select name="target">
          {builtin.map(({ name, label }) => (
            <option value={name} selected={name === saved?.target}>
              {label}
            </option>
          ))}
          {saved && !builtin.some(({ name }) => name === saved.target) && (
            <option value={saved.target} selected>
              {saved.target}
            </option>
          )}
        </select>
      </label>
      {number("threads", "Threads", saved?.threads, "Any")}
      {number("memory_limit", "Memory limit in MB", megabytes, "None")}
      {number("slowdown", "Times slower than the worker", saved?.slowdown, "1")}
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
      <OnlyIf applies={!preset}>
        {number("bandwidth_mbps", "Bandwidth in Mbit/s", saved?.bandwidth_mbps, "Local")}
        {number("latency_ms", "One-way latency in ms", saved?.latency_ms, "0")}
      </OnlyIf>
      <Field
        name="resource"
        label="Ray resource, to run elsewhere"
        value={saved?.resource ?? ""}
        placeholder="None"
      />
    </>
  );
}
