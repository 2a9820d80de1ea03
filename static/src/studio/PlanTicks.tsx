/** Ticks in a job's form that follow their split or stage while the plan is edited. */
import { useState } from "preact/hooks";

import { Check } from "../components/fields";
import { bounds, type Draft, stageAt } from "./draft";

export function KeepTicks({ draft }: { draft: Draft }) {
  const [kept, setKept] = useState<Record<number, boolean>>({});
  return (
    <>
      {draft.cutIds.map((id, cut) => (
        <Check
          key={id}
          name="pin"
          label={`Keep split ${cut + 1}`}
          value={cut}
          checked={!!kept[id]}
          onTick={(checked) => setKept({ ...kept, [id]: checked })}
        />
      ))}
    </>
  );
}

/** A stage is known by the split before it. Once that is gone, it is where its first node is. */
interface StageMark {
  cutId?: number;
  node: string;
}

function markOf(draft: Draft, stage: number): StageMark {
  const [start] = bounds(draft, stage);
  return { cutId: draft.cutIds[stage - 1], node: draft.order[start]!.id };
}

function stageOf(draft: Draft, { cutId, node }: StageMark): number {
  if (cutId === undefined) return 0;
  if (draft.cutIds.includes(cutId)) return draft.cutIds.indexOf(cutId) + 1;
  const index = draft.order.findIndex(({ id }) => id === node);
  return stageAt(draft, index);
}

export function RecomputeTicks({ draft }: { draft: Draft }) {
  const [marks, setMarks] = useState<StageMark[]>([]);
  const ticked = marks.map((mark) => stageOf(draft, mark));
  const tick = (stage: number, checked: boolean) =>
    setMarks(
      checked ? [...marks, markOf(draft, stage)] : marks.filter((_, at) => ticked[at] !== stage),
    );
  return (
    <>
      {draft.targets.map((_, stage) => (
        <Check
          name="recompute"
          label={`Recompute in stage ${stage + 1}`}
          value={stage + 1}
          checked={ticked.includes(stage)}
          onTick={(checked) => tick(stage, checked)}
        />
      ))}
    </>
  );
}
