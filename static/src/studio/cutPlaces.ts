/** Between a comparison's cuts and a draft. Their orders of the nodes may differ. */
import type { CutComparison, Graph } from "../types";
import { addCut, bounds, type Draft, fromStages, isInput, moveCut, toStages } from "./draft";

/** The index of the cut that the split is at, or a half where it lies between two. */
export function placeAmong({ order, cuts }: CutComparison, draft: Draft, split: number) {
  if (!draft.cuts.length) return undefined;
  const own = draft.order.slice(...bounds(draft, split)).filter((node) => !isInput(node));
  const ids = new Set(own.map(({ id }) => id));
  const passed = cuts.filter(({ position }) => position < ids.size).length;
  const isThere =
    cuts[passed]?.position === ids.size && order.slice(0, ids.size).every((id) => ids.has(id));
  return isThere ? passed : passed - 0.5;
}

/** The draft in which the stage before `split` has just these nodes. One stage becomes two. */
export function withCutAt(graph: Graph, draft: Draft, split: number, before: Set<string>): Draft {
  const [start] = bounds(draft, split);
  const position = draft.order.findLastIndex(({ id }) => before.has(id)) + 1;
  const isInLine = draft.order.slice(start, position).every((n) => isInput(n) || before.has(n.id));
  if (isInLine)
    return draft.cuts.length ? moveCut(draft, split, position) : addCut(draft, position);
  const stages = toStages(draft);
  const [near, far = { ...near!, nodes: [] }] = stages.slice(split, split + 2);
  const both = [...near!.nodes, ...far.nodes];
  const parted = fromStages(
    graph,
    stages.toSpliced(
      split,
      2,
      { ...near!, nodes: both.filter((id) => before.has(id)) },
      { ...far, nodes: both.filter((id) => !before.has(id)) },
    ),
  );
  return draft.cuts.length ? { ...parted, cutIds: draft.cutIds } : parted;
}
