import { useEffect, useState } from "preact/hooks";

import { api, listAll } from "../api";
import { useWindowEvent } from "../hooks";
import type { BuiltinTarget, JoinedMachine, Plan, SavedTarget } from "../types";
import type { Targets } from "./targets";

const WATCHING_MS = 5000;

export interface Lists {
  plans: Plan[];
  targets: Targets;
}

/** A model's plans, and all targets. */
export async function loadLists(modelId: number): Promise<Lists> {
  const [plans, saved, builtin, machines] = await Promise.all([
    listAll<Plan>("plans/", `model=${modelId}`),
    listAll<SavedTarget>("targets/"),
    api<BuiltinTarget[]>("GET", "targets/builtin/"),
    listAll<JoinedMachine>("machines/"),
  ]);
  return { plans, targets: { builtin, saved, machines } };
}

/** Other tabs change plans and targets, so they are read again whenever this one gets the focus. */
export function useLists(modelId: number, first: Lists) {
  const [lists, setLists] = useState(first);
  const refresh = async () => {
    const loaded = await loadLists(modelId);
    setLists(loaded);
    return loaded.plans;
  };
  // A lost connection has its own notice.
  useWindowEvent("focus", () => refresh().catch(() => {}));
  // Machines come and go by themselves.
  const hasMachines = lists.targets.machines.length > 0;
  useEffect(() => {
    if (!hasMachines) return;
    const watch = async () => {
      const machines = await listAll<JoinedMachine>("machines/");
      setLists((last) => ({ ...last, targets: { ...last.targets, machines } }));
    };
    const timer = setInterval(() => document.hidden || watch().catch(() => {}), WATCHING_MS);
    return () => clearInterval(timer);
  }, [hasMachines]);
  return { ...lists, refresh };
}
