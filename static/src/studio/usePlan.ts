import { useMemo, useState } from "preact/hooks";

import type { Graph, Plan, Stage } from "../types";
import { type Draft, fromProposal, fromStages, keepCutIds } from "./draft";
import { useSaving } from "./useSaving";

/** One plan being edited. It saves itself, and remembers its past for undo. */
export function usePlan(graph: Graph, plan: Plan, readOnly: boolean) {
  const [history, setHistory] = useState(() => ({
    drafts: [fromStages(graph, plan.stages)],
    at: 0,
  }));
  const [dragged, setDragged] = useState<Draft | null>(null);
  const [proposed, setProposed] = useState<Stage[] | null>(null);
  const [locked, setLocked] = useState(false);
  const committed = history.drafts[history.at]!;
  const proposal = useMemo(
    () => proposed && fromProposal(graph, proposed, committed),
    [proposed, committed],
  );
  const saving = useSaving(plan, committed, readOnly);
  const draft = dragged ?? proposal ?? committed;
  const previewing = draft === proposal;

  const remember = (next: Draft) =>
    setHistory((now) =>
      now.drafts[now.at] === next
        ? now
        : { drafts: [...now.drafts.slice(0, now.at + 1), next], at: now.at + 1 },
    );
  const step = (by: number) =>
    !locked && draft === committed && history.drafts[history.at + by]
      ? () => setHistory({ ...history, at: history.at + by })
      : undefined;
  /** Both sides of a conflict go into the history, so Undo brings back the one that lost. */
  const loadTheirs = (theirs: Plan) => {
    const loaded = keepCutIds(fromStages(graph, theirs.stages), committed);
    saving.accept(loaded, theirs.revision);
    remember(loaded);
  };
  return {
    /** What is on screen. */
    draft,
    /** The plan itself, which a preview hides. */
    committed,
    /** A proposal is on screen in place of the plan, and nothing can be edited. */
    previewing,
    saving,
    locked,
    /** For work that takes the draft along and leaves the page, which would lose a later edit. */
    whileLocked(work: () => Promise<void>) {
      setLocked(true);
      return work().finally(() => setLocked(false));
    },
    preview: (stages: Stage[] | null) => setProposed(stages),
    applyPreview() {
      if (proposal) remember(proposal);
      setProposed(null);
    },
    /** Shows a draft during a drag, without saving or remembering it. */
    drag: setDragged,
    commit(next: Draft) {
      setDragged(null);
      if (!previewing) remember(next);
    },
    undo: step(-1),
    redo: step(1),
    loadTheirs,
    overwrite(theirs: Plan) {
      loadTheirs(theirs);
      remember(committed);
    },
  };
}

export type Editor = ReturnType<typeof usePlan>;
