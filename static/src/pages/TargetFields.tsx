import { useState } from "preact/hooks";

import { Choice, Field, NumberField, OnlyIf } from "../components/fields";
import { type Edited, textOf } from "../components/Form";
import { LABELS } from "../labels";
import type { BuiltinTarget, JoinedMachine, LinkEnum, SavedTarget } from "../types";

const LINKS: Record<LinkEnum | "", string> = {
  "same-machine": "Same machine",
  gigabit: "Gigabit Ethernet",
  wifi: "Wi-Fi",
  "4g": "4G",
  "": "Own figures",
};
/** The server refuses this as too large. JSON would write more with an exponent, as no integer. */
const TOO_MANY_BYTES = 2 ** 62;
const LINK_FIGURES = ["bandwidth_mbps", "latency_ms"];
const MEASURED_ON_A_MACHINE = ["link", ...LINK_FIGURES, "slowdown", "resource"];

export function targetOf(values: FormData) {
  const number = (name: string, unit = 1) =>
    textOf(values, name) ? Number(textOf(values, name)) * unit : null;
  const link = textOf(values, "link");
  const memory = number("memory_limit", 1e6);
  return {
    name: textOf(values, "name"),
    target: textOf(values, "target"),
    machine_name: textOf(values, "machine_name"),
    threads: number("threads"),
    memory_limit: memory && Math.min(Math.round(memory), TOO_MANY_BYTES),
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
  if (edited.has("machine_name")) names.push("target", ...MEASURED_ON_A_MACHINE);
  return Object.fromEntries(
    Object.entries(targetOf(values)).filter(([name]) => names.includes(name)),
  );
}

export function TargetFields({
  builtin,
  machines,
  saved,
}: {
  builtin: BuiltinTarget[];
  machines: JoinedMachine[];
  saved?: SavedTarget;
}) {
  const [preset, setPreset] = useState(saved ? "" : "same-machine");
  const number = (
    name: "threads" | "slowdown" | "bandwidth_mbps" | "latency_ms",
    empty: string,
  ) => <NumberField name={name} label={LABELS[name]} value={saved?.[name]} placeholder={empty} />;
  const [machine, setMachine] = useState(saved?.machine_name ?? "");
  const [runtime, setRuntime] = useState<string | undefined>(saved?.target);
  const joined = machines.filter(({ runtimes }) => runtimes.length);
  const places = new Map([["", "The worker's, or emulated"]]);
  if (saved?.machine_name) places.set(saved.machine_name, `${saved.machine_name} (not joined)`);
  for (const { name, state } of joined) places.set(name, `${name} (${state})`);
  const there = joined.find(({ name }) => name === machine)?.runtimes;
  const offered = builtin.filter(({ name }) => !there || [...there, "auto"].includes(name));
  const runtimes = Object.fromEntries(offered.map(({ name, label }) => [name, label]));
  if (saved?.machine_name === machine) runtimes[saved.target] ??= saved.target;
  const megabytes = saved?.memory_limit && saved.memory_limit / 1e6;
  return (
    <>
      <Field
        name="name"
        label={LABELS.name}
        value={saved?.name}
        placeholder="phone"
        maxLength={100}
        required
      />
      {places.size > 1 && (
        <Choice
          name="machine_name"
          label={LABELS.machine_name}
          options={Object.fromEntries(places)}
          value={machine}
          onPick={setMachine}
        />
      )}
      <Choice
        key={machine}
        name="target"
        label={LABELS.target}
        options={runtimes}
        value={runtime}
        onPick={setRuntime}
      />
      {number("threads", "Any")}
      <NumberField
        name="memory_limit"
        label={`${LABELS.memory_limit} in MB`}
        value={megabytes}
        placeholder="None"
      />
      <OnlyIf applies={!machine}>
        {number("slowdown", "1")}
        <Choice name="link" label={LABELS.link} options={LINKS} value={preset} onPick={setPreset} />
        <OnlyIf applies={!preset}>
          {number("bandwidth_mbps", "Local")}
          {number("latency_ms", "0")}
        </OnlyIf>
        <Field name="resource" label={LABELS.resource} value={saved?.resource} placeholder="None" />
      </OnlyIf>
    </>
  );
}
