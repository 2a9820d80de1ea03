import { useState } from "preact/hooks";

import { Choice, Field, NumberField, OnlyIf } from "../components/fields";
import { type Edited, textOf } from "../components/Form";
import { LABELS } from "../labels";
import type { BuiltinTarget, LinkEnum, SavedTarget } from "../types";

const LINKS: Record<LinkEnum | "", string> = {
  "same-machine": "Same machine",
  gigabit: "Gigabit Ethernet",
  wifi: "Wi-Fi",
  "4g": "4G",
  "": "Own figures",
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

export function TargetFields({
  builtin,
  saved,
}: {
  builtin: BuiltinTarget[];
  saved?: SavedTarget;
}) {
  const [preset, setPreset] = useState(saved ? "" : "same-machine");
  const number = (
    name: "threads" | "slowdown" | "bandwidth_mbps" | "latency_ms",
    empty: string,
  ) => <NumberField name={name} label={LABELS[name]} value={saved?.[name]} placeholder={empty} />;
  const runtimes = Object.fromEntries(builtin.map(({ name, label }) => [name, label]));
  if (saved) runtimes[saved.target] ??= saved.target;
  const megabytes = saved?.memory_limit && saved.memory_limit / 1e6;
  return (
    <>
      <Field name="name" label={LABELS.name} value={saved?.name} placeholder="phone" required />
      <Choice name="target" label={LABELS.target} options={runtimes} value={saved?.target} />
      {number("threads", "Any")}
      <NumberField
        name="memory_limit"
        label={`${LABELS.memory_limit} in MB`}
        value={megabytes}
        placeholder="None"
      />
      {number("slowdown", "1")}
      <Choice name="link" label={LABELS.link} options={LINKS} value={preset} onPick={setPreset} />
      <OnlyIf applies={!preset}>
        {number("bandwidth_mbps", "Local")}
        {number("latency_ms", "0")}
      </OnlyIf>
      <Field name="resource" label={LABELS.resource} value={saved?.resource} placeholder="None" />
    </>
  );
}
