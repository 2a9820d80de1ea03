import { useState } from "preact/hooks";

import { ErrorNotice } from "../components/basics";
import { bytes, shape } from "../format";
import type { Graph } from "../types";
import { addCut, canCut, isInput, moveNode, stageAt } from "./draft";
import type { Editor } from "./usePlan";

export function NodeDetails({ graph, editor, id }: { graph: Graph; editor: Editor; id: string }) {
  const { draft } = editor;
  const [refusal, setRefusal] = useState<string>();
  const index = draft.order.findIndex((node) => node.id === id);
  const node = draft.order[index]!;
  const facts: [string, string][] = [
    ["Operation", node.op],
    ...node.outputs.map((tensor): [string, string] => [
      tensor.kind === "value" ? "Output" : `Its ${tensor.kind}`,
      `${shape(tensor.shape)} ${tensor.dtype}${tensor.bytes ? `, ${bytes(tensor.bytes)}` : ""}`,
    ]),
    ["Parameters", node.params.toLocaleString("en")],
    ["FLOPs", node.flops.toLocaleString("en")],
    ["Reads", node.inputs.join(", ") || "nothing"],
    ...Object.entries(node.attrs).map(([key, value]): [string, string] => [key, String(value)]),
  ];
  const move = (stage: number) => {
    const moved = moveNode(graph, draft, id, stage);
    setRefusal(typeof moved === "string" ? moved : undefined);
    if (typeof moved !== "string") editor.commit(moved);
  };
  return (
    <section class="details stack" aria-label="Selected node">
      <h2>{node.id}</h2>
      {graph.blockers
        .filter((blocker) => blocker.nodes.includes(id))
        .map((blocker) => (
          <ErrorNotice error={blocker.detail} />
        ))}
      <dl>
        {facts.map(([name, value]) => (
          <>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </>
        ))}
      </dl>
      {!isInput(node) && (
        <div class="row">
          <button
            disabled={!canCut(draft, index + 1)}
            onClick={() => editor.commit(addCut(draft, index + 1))}
          >
            Split after this
          </button>
          <select
            aria-label="Stage of this node"
            value={stageAt(draft, index)}
            onChange={(event) => move(Number(event.currentTarget.value))}
          >
            {draft.targets.map((_, stage) => (
              <option value={stage}>In stage {stage + 1}</option>
            ))}
          </select>
        </div>
      )}
      <ErrorNotice error={refusal} />
    </section>
  );
}
