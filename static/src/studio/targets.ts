/** A stage holds a copy of a saved target, which may since have been changed, renamed or deleted. */
import type { BuiltinTarget, JoinedMachine, Placement, SavedTarget } from "../types";

export interface Targets {
  builtin: BuiltinTarget[];
  saved: SavedTarget[];
  machines: JoinedMachine[];
  /** The plan is another user's, so its copies are not of these targets, whatever their names. */
  foreign?: boolean;
}

export function suitedTo(format: string, targets: Targets): Targets {
  const builtin = targets.builtin.filter(({ formats }) => formats.includes(format));
  const saved = targets.saved.filter(({ target }) => builtin.some(({ name }) => name === target));
  return { ...targets, builtin, saved };
}

/** A runtime on a joined machine, with all of its cores and memory. */
export const onMachine = (target: string, machine_name: string): Placement => ({
  target,
  custom: {
    name: `${target} on ${machine_name}`,
    threads: null,
    memory_limit: null,
    bandwidth_mbps: null,
    latency_ms: 0,
    slowdown: 1,
    resource: null,
    machine_name,
  },
});

/** Auto-split and commands give such a placement other names, which mean nothing. */
export function plainly(placement: Placement, { saved }: Targets): Placement {
  const { name, machine_name, threads, memory_limit } = placement.custom ?? {};
  const isOwn = threads || memory_limit || saved.some((target) => target.name === name);
  return machine_name && !isOwn ? onMachine(placement.target, machine_name) : placement;
}

function settingsOf({ target, custom }: Placement) {
  return {
    runtime: target,
    machine: custom?.machine_name ?? null,
    threads: custom?.threads ?? null,
    "memory limit in MB": custom?.memory_limit ? custom.memory_limit / 1e6 : null,
    "bandwidth in Mbit/s": custom?.bandwidth_mbps ?? null,
    "latency in ms": custom?.latency_ms,
    "times slower": custom?.slowdown,
    "Ray resource": custom?.resource ?? null,
  };
}

/** Equal for two placements with the same name and settings. */
export const identity = (placement: Placement) =>
  JSON.stringify([placement.custom?.name, settingsOf(placement)]);

/** The saved target of the same name, if its settings are no longer those of this copy. */
export function newerThan(placement: Placement, { saved, foreign }: Targets) {
  const namesake = saved.find(({ name }) => name === placement.custom?.name);
  if (foreign || !namesake) return undefined;
  const { copies } = namesake;
  const current = copies.find(({ target }) => target === placement.target) ?? copies[0]!;
  return identity(current) === identity(placement) ? undefined : current;
}

export function differences(older: Placement, newer: Placement): string[] {
  const before = new Map(Object.entries(settingsOf(older)));
  return Object.entries(settingsOf(newer))
    .filter(([name, value]) => value !== before.get(name))
    .map(([name, value]) => `${name} from ${before.get(name) ?? "none"} to ${value ?? "none"}`);
}
