import { useState } from "preact/hooks";

import { api, listAll } from "../api";
import { useWindowEvent } from "../hooks";
import type { BuiltinTarget, Plan, SavedTarget } from "../types";
import type { Targets } from "./targets";

export interface Lists {
  plans: Plan[];
  targets: Targets;
}

/** A model's plans, and all targets. */
export async function loadLists(modelId: number): Promise<Lists> {
  const [plans, saved, builtin] = await Promise.all([
    listAll<Plan>("plans/", `model=${modelId}`),
    listAll<SavedTarget>("targets/"),
    api<BuiltinTarget[]>("GET", "targets/builtin/"),
  ]);
  return { plans, targets: { builtin, saved } };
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
  return { ...lists, refresh };
}
