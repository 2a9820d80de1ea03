import { useLayoutEffect, useMemo, useState } from "preact/hooks";

import { blockEnds, findBlocks, isSmall, pathOf, type Span } from "./blocks";
import type { Refusal } from "./draft";
import { layOut } from "./layout";
import { type Fold, type Frame, toRows } from "./rows";
import type { Editor } from "./usePlan";

interface Folding {
  /** Whether a block is open, unless it is among the `exceptions`. */
  allOpen: boolean;
  exceptions: Set<Fold>;
  /** What a search has opened, which closes again when the search moves on. */
  lent: Fold[];
}

const uniformly = (allOpen: boolean): Folding => ({ allOpen, exceptions: new Set(), lent: [] });

// With every block open, a frame around a run would add nothing, and shape steps stay folded.
const isOpenIn = ({ allOpen, exceptions }: Folding, fold: Fold) =>
  exceptions.has(fold) !== (allOpen && typeof fold === "object");

function withFolds(folding: Folding, folds: Fold[], open: boolean): Folding {
  const exceptions = new Set(folding.exceptions);
  for (const fold of folds)
    if (isOpenIn(folding, fold) !== open && !exceptions.delete(fold)) exceptions.add(fold);
  return { ...folding, exceptions, lent: [] };
}

/** How the plan is looked at: what is open, selected and in focus. None of it is saved. */
export function useView({ draft, committed, previewing }: Editor) {
  const { order } = draft;
  const blocks = useMemo(() => findBlocks(order), [order]);
  const ends = useMemo(() => blockEnds(blocks), [blocks]);
  const [folding, setFolding] = useState(() => uniformly(isSmall(order)));
  const [selection, setSelection] = useState<{ ids: string[]; refusal?: Refusal }>({ ids: [] });
  // A new object moves the view, even to the same place.
  const [focus, setFocus] = useState<Span>();
  // Boxes divide at the drop, or the rows would move under the pointer.
  const { cuts } = previewing ? draft : committed;
  const rowsOf = (chosen: Folding) => toRows(order, blocks, cuts, (fold) => isOpenIn(chosen, fold));
  const layout = useMemo(() => layOut(order, rowsOf(folding)), [order, cuts.join(), folding]);
  const show = (start: number, end = start) => setFocus({ start, end });
  // Where the graph does not fit, as above a job's drawer, a plan or proposal opens at its split.
  useLayoutEffect(() => void (cuts[0] && show(cuts[0])), [previewing && draft]);

  return {
    blocks,
    layout,
    focus,
    selected: selection.ids,
    refusal: selection.refusal,
    anyOpen: layout.frames.some(({ held }) => !held),
    /** The outermost block that ends at a position. */
    endingAt: (position: number) => ends.get(position),
    /** What a split at a position comes after: a block, or else a node. */
    nameAt: (position: number) => {
      const block = ends.get(position);
      return block ? pathOf(block.scope) : order[position - 1]!.id;
    },
    /** What is open around a position and can be closed, from the outermost. */
    around(position: number) {
      const row = layout.rowOf[position]!;
      return layout.frames.filter(({ first, last, held }) => !held && first <= row && row < last);
    },
    open(folds: Fold[], { start, end }: Span) {
      setFolding(withFolds(folding, folds, true));
      show(start, end);
    },
    close({ fold, first }: Frame) {
      setFolding(withFolds(folding, [fold], false));
      show(layout.rows[first]!.start);
    },
    openAll(open: boolean) {
      setFolding(uniformly(open));
      show(0);
    },
    show,
    select: (ids: string[]) => setSelection({ ids }),
    refuse: (refusal?: Refusal) => setSelection({ ...selection, refusal }),
    /** Select a node, open what lies around it, and bring it into view. */
    reveal: (id: string) => {
      const position = order.findIndex((node) => node.id === id);
      let next = withFolds(folding, folding.lent, false);
      const lent: Fold[] = [];
      for (;;) {
        const row = rowsOf(next).rows.find(({ end }) => position < end)!;
        // The rest of a run stays folded.
        const member = row.form === "run" && row.parts.find(({ end }) => position < end);
        const fold = member ? member.scope : row.fold;
        if (!fold) break;
        lent.push(fold);
        next = withFolds(next, [fold], true);
      }
      setFolding({ ...next, lent });
      setSelection({ ids: [id] });
      show(position);
    },
  };
}

export type View = ReturnType<typeof useView>;
