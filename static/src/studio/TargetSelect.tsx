import type { Placement } from "../types";
import { identity, newerThan, type Targets } from "./targets";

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
  const copies = new Map<string, Option>();
  for (const { target, custom } of held) {
    const placement = { target, custom };
    const note = newerThan(placement, targets) ? "older copy" : "plan's copy";
    const label = custom ? `${custom.name} (${note})` : target;
    copies.set(identity(placement), { value: identity(placement), label, placement });
  }
  for (const { placement } of [...saved, ...builtin]) copies.delete(identity(placement));
  return [...copies.values(), ...saved, ...builtin];
}

/** It has no `name`, for a target is more than one: a form sends the `placement` itself. */
export function TargetSelect({ targets, inPlan, placement, onPick, ...attributes }: Props) {
  const options = optionsFor(targets, [...inPlan, placement]);
  const chosen = options.find((option) => identity(option.placement) === identity(placement))!;
  return (
    <select
      {...attributes}
      value={chosen.value}
      onInput={(event) => onPick(options[event.currentTarget.selectedIndex]!.placement)}
    >
      {options.map(({ value, label, unavailable }) => (
        <option key={value} value={value} disabled={!!unavailable} title={unavailable ?? undefined}>
          {label}
        </option>
      ))}
    </select>
  );
}
