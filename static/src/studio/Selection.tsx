import { ErrorNotice } from "../components/basics";
import { fieldFor } from "../components/OptionField";
import { bytes, count, plural, shorten, some } from "../format";
import { FORMATS } from "../options";
import type { Graph } from "../types";
import { addCut, branchOf, canCut, isInput, moveNodes, stageAt } from "./draft";
import { JobForm, type Launcher } from "./JobForm";
import { kindLabel, kindOf } from "./kinds";
import { namedShape } from "./outline";
import { flopsOf, paramsOf } from "./overlays";
import { FieldOnInput } from "./ReceptiveField";
import type { Node } from "./state";
import { sizeText } from "./StatePanel";
import type { Editor } from "./usePlan";
import type { View } from "./useView";

const SliceField = fieldFor("slice");

interface Props {
  graph: Graph;
  editor: Editor;
  view: View;
  /** A reader has none. */
  launcher?: Launcher;
}

/** The selected nodes: what can be done with them, and for one alone, its details. */
export function Selection({ graph, editor, view, launcher }: Props) {
  const { draft } = editor;
  const ids = view.selected;
  const chosen = new Set(ids);
  const index = draft.order.findIndex(({ id }) => chosen.has(id));
  const nodes = draft.order.filter(({ id }) => chosen.has(id));
  const node = ids.length === 1 ? nodes[0] : undefined;
  const row = view.layout.rows[view.layout.rowOf[index]!]!;
  const end = index + ids.length;
  const isTogether = draft.order[end - 1] === nodes.at(-1);
  const box = isTogether && row.start === index && row.end === end ? row : undefined;
  const stages = new Set(
    draft.order.flatMap(({ id }, at) => (chosen.has(id) ? stageAt(draft, at) : [])),
  );
  const move = (stage: number) => {
    const moved = moveNodes(graph, draft, ids, stage);
    view.refuse("reason" in moved ? moved : undefined);
    if ("reason" in moved) view.show(draft.order.findIndex(({ id }) => id === moved.edge[1]));
    else editor.commit(moved);
  };
  return (
    <section class="details stack" aria-label="Selected node">
      <div class="row">
        <h2 class="grow">{breakable(node?.id ?? box?.label ?? plural(ids.length, "node"))}</h2>
        <button class="quiet" aria-label="Clear the selection" onClick={() => view.select([])}>
          ✕
        </button>
      </div>
      {!(node && isInput(node)) && (
        <div class="row wrapping">
          <select
            aria-label="Move to stage"
            disabled={editor.previewing}
            value={stages.size === 1 ? stageAt(draft, index) : ""}
            onChange={(event) => move(Number(event.currentTarget.value))}
          >
            {stages.size > 1 && <option value="">In several stages</option>}
            {draft.targets.map((_, stage) => (
              <option value={stage}>In stage {stage + 1}</option>
            ))}
          </select>
          {isTogether && (
            <button
              disabled={editor.previewing || !canCut(draft, end)}
              onClick={() => editor.commit(addCut(draft, end))}
            >
              Split after
            </button>
          )}
          {node && (
            <button
              title="Shift-click adds or removes one box"
              onClick={() => view.select(branchOf(graph, node.id))}
            >
              Select branch
            </button>
          )}
        </div>
      )}
      {node && draft.closed.has(index + 1) && (
        <p class="muted">No split parts this from the nodes that work on the same state.</p>
      )}
      <ErrorNotice error={view.refusal?.reason} />
      {node ? <Facts graph={graph} node={node} /> : <Totals nodes={nodes} />}
      {node && (
        <div class="row wrapping">
          {view.around(index).map((frame) => (
            <button class="link" onClick={() => view.close(frame)}>
              Close {shorten(frame.label, 32)}
            </button>
          ))}
        </div>
      )}
      {launcher && node && FORMATS[graph.format]?.sliceable.includes(node.op) && (
        <details key={node.id}>
          <summary>Slice this layer into parts</summary>
          <JobForm
            kind="slice"
            label="Make a sliced model"
            launcher={launcher}
            extra={() => ({ node: node.id })}
          >
            <div class="fields">
              <SliceField name="parts" />
              <SliceField name="by" />
            </div>
          </JobForm>
        </details>
      )}
    </section>
  );
}

/** A long name wraps between its parts. */
const breakable = (name: string) => name.split(/(?<=[/.])/).flatMap((part) => [part, <wbr />]);

function Totals({ nodes }: { nodes: Node[] }) {
  return (
    <p class="muted">
      {count(paramsOf(nodes))} parameters and {count(flopsOf(nodes))} FLOPs, in{" "}
      {some(nodes.map(({ id }) => shorten(id, 40)))}
    </p>
  );
}

function Facts({ graph, node }: { graph: Graph; node: Node }) {
  const field = node.receptive_field;
  const facts = [
    ["Operation", isInput(node) ? node.op : `${node.op} (${kindLabel(kindOf(node))})`],
    ...node.outputs.map((tensor) => [
      tensor.kind === "value" ? "Output" : `Its ${tensor.kind}`,
      `${namedShape(tensor, node.dimensions)} ${tensor.dtype}${tensor.bytes ? `, ${bytes(tensor.bytes)}` : ""}`,
    ]),
    ...(node.holds ?? []).map((held) => [
      held.grows ? "Cache" : "State",
      `${held.input.name}, ${sizeText(graph, [held])}`,
    ]),
    ["Parameters", node.params.toLocaleString("en")],
    ["FLOPs", node.flops.toLocaleString("en")],
    ["Reads", node.inputs.join(", ") || (node.reads.length ? "only state" : "nothing")],
  ];
  const list = (pairs: unknown[][]) => (
    <dl>
      {pairs.map(([name, value]) => (
        <>
          <dt>{String(name)}</dt>
          <dd>{Array.isArray(value) ? value.join(", ") : String(value)}</dd>
        </>
      ))}
    </dl>
  );
  return (
    <>
      {graph.blockers
        .filter((blocker) => blocker.nodes.includes(node.id))
        .map((blocker) => (
          <ErrorNotice error={blocker.detail} />
        ))}
      {list(facts)}
      {field && !isInput(node) && <FieldOnInput graph={graph} field={field} />}
      {field?.conflict && <p class="notice warning">{field.conflict}</p>}
      {Object.keys(node.attrs).length > 0 && (
        <details>
          <summary>Settings</summary>
          {list(Object.entries(node.attrs))}
        </details>
      )}
    </>
  );
}
