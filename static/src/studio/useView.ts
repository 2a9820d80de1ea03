import { useMemo, useState } from "preact/hooks";

import { type Block, findBlocks, innermost, layersOf, toRows } from "./blocks";
import type { Refusal } from "./draft";
import { layOut } from "./layout";
import type { Editor } from "./usePlan";

/** How the plan is looked at: what is collapsed, selected and in focus. None of it is saved. */
export function useView({ draft, committed, previewing }: Editor, hasLayers: boolean) {
  const { order } = draft;
  const blocks = useMemo(() => findBlocks(order, hasLayers), [order]);
  const layers = layersOf(blocks);
  const [closed, setClosed] = useState(new Set(layers.map(({ key }) => key)));
  const [selection, setSelection] = useState<{ ids: string[]; refusal?: Refusal }>({ ids: [] });
  // A new object moves the view, even to the same position.
  const [focus, setFocus] = useState<{ position: number }>();
  // A block opens while a split is inside it. One that a drag leaves stays open until the drop,
  // or the rows would move under the pointer.
  const cuts = previewing ? draft.cuts : [...draft.cuts, ...committed.cuts];
  const collapsed = blocks.filter(
    ({ key, start, end }) => closed.has(key) && !cuts.some((cut) => start < cut && cut < end),
  );
  const layout = useMemo(
    () => layOut(order, toRows(order.length, collapsed)),
    [order, collapsed.map(({ key }) => key).join()],
  );
  const around = (position: number) =>
    blocks.filter(({ start, end }) => start <= position && position < end);
  const expand = (opened: Block[]) => {
    const keys = opened.map(({ key }) => key);
    setClosed(new Set([...closed].filter((key) => !keys.includes(key))));
  };
  return {
    layout,
    focus,
    selected: selection.ids,
    refusal: selection.refusal,
    hasBlocks: blocks.length > 0,
    anyClosed: collapsed.length > 0,
    around,
    /** Whether a position lies within a collapsed layer. */
    hides: (position: number) =>
      collapsed.some(({ isLayer, start, end }) => isLayer && start < position && position < end),
    expand,
    collapse: (block: Block) => {
      setClosed(new Set([...closed, block.key]));
      setFocus({ position: block.start });
    },
    toggleAll: () => {
      const usual = layers.length ? layers : innermost(blocks);
      setClosed(new Set(collapsed.length ? [] : usual.map(({ key }) => key)));
      setFocus({ position: 0 });
    },
    show: (position: number) => setFocus({ position }),
    select: (ids: string[]) => setSelection({ ids }),
    refuse: (refusal?: Refusal) => setSelection({ ...selection, refusal }),
    /** Select a node, and bring it into view. */
    reveal: (id: string) => {
      const position = order.findIndex((node) => node.id === id);
      expand(around(position));
      setSelection({ ids: [id] });
      setFocus({ position });
    },
  };
}

export type View = ReturnType<typeof useView>;
