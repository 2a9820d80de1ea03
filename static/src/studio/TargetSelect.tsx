import { bytes, figure, milliseconds, plural } from "../format";
import type { JoinedMachine, Placement } from "../types";
import { identity, newerThan, onMachine, plainly, type Targets } from "./targets";

interface Props {
  targets: Targets;
  /** Those of the plan's stages. Their copies stay on offer, whatever became of the originals. */
  inPlan: Placement[];
  placement: Placement;
  "aria-label"?: string;
  onPick: (placement: Placement) => void;
}

interface Option {
  value: string;
  label: string;
  placement: Placement;
  unavailable?: string | null;
  group?: string;
}

function optionsFor(targets: Targets, held: Placement[]): Option[] {
  const saved = targets.saved.map(({ name, copies }) => ({
    value: name,
    label: name,
    placement: copies[0]!,
  }));
  const builtin = targets.builtin.map(({ name, label, unavailable }) => ({
    value: name,
    label: unavailable ? `${label} (unavailable)` : label,
    placement: { target: name, custom: undefined },
    unavailable,
  }));
  const joined = targets.machines.flatMap(({ name, state, runtimes }) =>
    targets.builtin
      .filter((runtime) =>
        runtime.name === "auto" ? runtimes.length > 0 : runtimes.includes(runtime.name),
      )
      .map((runtime) => ({
        // A saved target may have any name, but none that starts with a space.
        value: ` ${runtime.name},machine=${name}`,
        label: `${name}: ${runtime.label}`,
        placement: onMachine(runtime.name, name),
        group: `${name} (${state})`,
      })),
  );
  const copies = new Map<string, Option>();
  for (const { target, custom } of held) {
    const placement = { target, custom };
    const note = newerThan(placement, targets) ? "older copy" : "plan's copy";
    const label = custom ? `${custom.name} (${note})` : target;
    copies.set(identity(placement), { value: identity(placement), label, placement });
  }
  for (const { placement } of [...saved, ...builtin, ...joined]) copies.delete(identity(placement));
  return [...copies.values(), ...saved, ...builtin, ...joined];
}

/** It has no `name`, for a target is more than one: a form sends the `placement` itself. */
export function TargetSelect({ targets, inPlan, placement, onPick, ...attributes }: Props) {
  const shown = plainly(placement, targets);
  const options = optionsFor(targets, [...inPlan.map((held) => plainly(held, targets)), shown]);
  const chosen = options.find((option) => identity(option.placement) === identity(shown))!;
  const inGroup = (name?: string) =>
    options
      .filter(({ group }) => group === name)
      .map(({ value, label, unavailable }) => (
        <option key={value} value={value} disabled={!!unavailable} title={unavailable ?? undefined}>
          {label}
        </option>
      ));
  const groups = new Set(options.flatMap(({ group }) => group ?? []));
  const machine = placement.custom?.machine_name;
  return (
    <>
      <select
        {...attributes}
        value={chosen.value}
        onInput={(event) => onPick(options[event.currentTarget.selectedIndex]!.placement)}
      >
        {inGroup()}
        {[...groups].map((group) => (
          <optgroup key={group} label={group}>
            {inGroup(group)}
          </optgroup>
        ))}
      </select>
      {machine && <MachineFacts name={machine} machines={targets.machines} />}
    </>
  );
}

function MachineFacts({ name, machines }: { name: string; machines: JoinedMachine[] }) {
  const {
    state = "not joined",
    cores,
    memory_bytes,
    link,
  } = machines.find((machine) => machine.name === name) ?? {};
  const facts = [
    cores && plural(cores, "core"),
    memory_bytes && bytes(memory_bytes),
    link && `${figure(link.bandwidth_mbps)} Mbit/s, ${milliseconds(link.latency_ms)}`,
  ].filter(Boolean);
  return (
    <span class="machine-facts muted">
      <a href="/machines/">{name}</a> is {state}
      {facts.length > 0 && `: ${facts.join(", ")}`}
    </span>
  );
}
