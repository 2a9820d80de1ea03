import type { Placement, SavedTarget, Target } from "../types";

export interface Targets {
  builtin: Target[];
  saved: SavedTarget[];
}

interface Props {
  targets: Targets;
  placement: Placement;
  name?: string;
  "aria-label"?: string;
  onPick?: (placement: Placement) => void;
}

export function TargetSelect({ targets, placement, onPick, ...attributes }: Props) {
  const chosen = placement.custom?.name ?? placement.target;
  const pick = (name: string) => {
    const saved = targets.saved.find((own) => own.name === name);
    if (!saved) return onPick?.({ target: name, custom: undefined });
    const { target, threads, memory_limit, bandwidth_mbps, latency_ms, slowdown, resource } = saved;
    onPick?.({
      target,
      custom: {
        name,
        threads,
        memory_limit,
        bandwidth_mbps,
        latency_ms,
        slowdown,
        resource: resource || null,
      },
    });
  };
  const known = [...targets.builtin, ...targets.saved].some(({ name }) => name === chosen);
  return (
    <select {...attributes} onChange={(event) => pick(event.currentTarget.value)}>
      {!known && (
        <option selected disabled>
          {chosen}
        </option>
      )}
      {targets.saved.map(({ name }) => (
        <option value={name} selected={name === chosen}>
          {name}
        </option>
      ))}
      {targets.builtin.map(({ name, label, unavailable }) => (
        <option
          value={name}
          selected={name === chosen}
          disabled={!!unavailable}
          title={unavailable ?? undefined}
        >
          {label}
          {unavailable && " (unavailable)"}
        </option>
      ))}
    </select>
  );
}
