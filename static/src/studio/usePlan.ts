import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { api } from "../api";
import { useWindowEvent } from "../hooks";
import type { Estimate, Graph, Plan } from "../types";
import { type Draft, fromStages, toStages } from "./draft";

/** One plan being edited. It saves itself, and remembers its past for undo. */
export function usePlan(graph: Graph, plan: Plan, readOnly: boolean) {
  const [history, setHistory] = useState(() => ({
    drafts: [fromStages(graph, plan.stages)],
    at: 0,
  }));
  const [previewed, preview] = useState<Draft | null>(null);
  const [status, setStatus] = useState<{ saving?: boolean; error?: string }>({});
  const committed = history.drafts[history.at]!;
  const saved = useRef({ draft: committed, queue: Promise.resolve() });

  // Saves go one after another, so an old one never lands on top of a newer one.
  const save = () => {
    const attempt = saved.current.queue.then(async () => {
      if (readOnly || saved.current.draft === committed) return;
      setStatus({ saving: true });
      const stages = toStages(committed);
      await api("PATCH", `plans/${plan.id}/`, { stages });
      [saved.current.draft, plan.stages] = [committed, stages];
      setStatus({});
    });
    saved.current.queue = attempt.catch((error: Error) => setStatus({ error: error.message }));
    return attempt;
  };
  useEffect(() => void save().catch(() => {}), [committed]);
  useEffect(() => {
    if (!status.error) return;
    const timer = setTimeout(() => void save().catch(() => {}), 3000);
    return () => clearTimeout(timer);
  }, [status, committed]);

  useWindowEvent("beforeunload", (event) => status.error && event.preventDefault());

  const step = (by: number) =>
    history.drafts[history.at + by] && (() => setHistory({ ...history, at: history.at + by }));
  return {
    draft: previewed ?? committed,
    previewing: previewed !== null,
    /** Shows a draft during a drag, without saving or remembering it. */
    preview,
    commit(draft: Draft) {
      preview(null);
      setHistory((now) =>
        now.drafts[now.at] === draft
          ? now
          : { drafts: [...now.drafts.slice(0, now.at + 1), draft], at: now.at + 1 },
      );
    },
    undo: step(-1),
    redo: step(1),
    save,
    ...status,
  };
}

export type Editor = ReturnType<typeof usePlan>;

export interface Workload {
  batch_size: number;
  training: boolean;
  /** Training, seen from one client. */
  federated?: boolean;
}

/** The server's estimate of a draft. During a drag, one request is in flight at a time. */
export function useEstimate(
  modelId: number,
  draft: Draft,
  workload: Workload,
  node_times: boolean,
): Estimate | undefined {
  const [estimate, setEstimate] = useState<Estimate>();
  const work = useRef({ wanted: {}, busy: false });
  const [reconnections, setReconnections] = useState(0);
  useWindowEvent("reconnected", () => setReconnections(reconnections + 1));
  // An ordinary effect would wait for the next frame to be painted.
  useLayoutEffect(() => {
    const { batch_size, training } = workload;
    const state = work.current;
    state.wanted = { stages: toStages(draft), batch_size, training, node_times };
    const ask = async () => {
      state.busy = true;
      for (let asked: object | undefined; asked !== state.wanted;) {
        asked = state.wanted;
        // Saving reports the same failure, where the user looks for it.
        setEstimate(
          await api<Estimate>("POST", `models/${modelId}/estimate/`, asked).catch(() => undefined),
        );
      }
      state.busy = false;
    };
    if (!state.busy) void ask();
  }, [draft, workload, node_times, reconnections]);
  return estimate?.stages.length === draft.targets.length ? estimate : undefined;
}
