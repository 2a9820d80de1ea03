/** State stays within its stage, so it is no row or edge: only a mark on the nodes that hold it. */
import type { Graph, GraphNode, Input, Port } from "../types";
import type { Outlined } from "./outline";

/** `bytes` are for each token or step if it `grows`, and else for all of it. */
export interface Held {
  input: Input;
  output: Port;
  grows: boolean;
  bytes: number;
}

/** `stateGroup` is the same for the nodes that no split parts. */
export type Node = GraphNode & Outlined & { holds?: Held[]; stateGroup?: number };

export function heldBy({ state = [], inputs, outputs }: Graph): Held[] {
  return state.map(({ axis, ...ends }) => {
    const input = inputs.find(({ id }) => id === ends.input)!;
    const output = outputs.find(({ id }) => id === ends.output)!;
    const length = axis === null ? 1 : output.example?.[axis] || 1;
    return { input, output, grows: axis !== null, bytes: (output.bytes ?? 0) / length };
  });
}

/** The inputs and outputs that a caller deals with. */
export function freePorts({ state = [], inputs, outputs }: Graph) {
  const ends = new Set(state.flatMap(({ input, output }) => [input, output]));
  const isFree = ({ id }: Port) => !ends.has(id);
  return { inputs: inputs.filter(isFree), outputs: outputs.filter(isFree) };
}

export function asShown(graph: Graph): Graph {
  const held = heldBy(graph);
  if (!held.length) return graph;
  const fed = new Set(held.map(({ input }) => input.id));
  const given = new Set(held.map(({ output }) => output.id));
  const hidden = new Set(
    graph.nodes.filter((node) => node.outputs.some(({ id }) => fed.has(id))).map(({ id }) => id),
  );
  const groups = graph.state_groups ?? [];
  const groupOf = new Map(groups.flatMap((ids, group) => ids.map((id) => [id, group] as const)));
  const show = (node: GraphNode): Node => {
    const stateGroup = groupOf.get(node.id);
    const holds = held.filter(
      ({ input, output }) =>
        node.reads.includes(input.id) || node.outputs.some(({ id }) => id === output.id),
    );
    const own = node.outputs.filter(({ id }) => !given.has(id));
    return {
      ...node,
      inputs: node.inputs.filter((id) => !hidden.has(id)),
      // ONNX cannot infer shapes past fused attention, and a step's own say more.
      outputs: (own.length ? own : node.outputs).map((tensor) =>
        graph.generates ? { ...tensor, shape: tensor.example ?? tensor.shape } : tensor,
      ),
      // One outside a group only asks how long a cache is.
      holds: stateGroup !== undefined && holds.length ? holds : undefined,
      stateGroup,
    };
  };
  return { ...graph, nodes: graph.nodes.filter(({ id }) => !hidden.has(id)).map(show) };
}

/** The same nodes, still each after its parents, with those of each group next to each other. */
export function gatherGroups(nodes: Node[]): Node[] {
  if (nodes.every((node) => node.stateGroup === undefined)) return nodes;
  const waiting = new Map(nodes.map((node) => [node.id, node]));
  const gathered: Node[] = [];
  const place = (wanted: Node[]) => {
    const needed = new Set(wanted);
    for (const node of needed)
      for (const id of node.inputs) if (waiting.has(id)) needed.add(waiting.get(id)!);
    for (const node of nodes.filter((each) => needed.has(each)))
      if (waiting.delete(node.id)) gathered.push(node);
  };
  for (const node of nodes) {
    if (!waiting.has(node.id)) continue;
    if (node.stateGroup === undefined) {
      waiting.delete(node.id);
      gathered.push(node);
      continue;
    }
    const members = nodes.filter(({ stateGroup }) => stateGroup === node.stateGroup);
    const parents = members.flatMap(({ inputs }) => inputs.flatMap((id) => waiting.get(id) ?? []));
    place(parents.filter(({ stateGroup }) => stateGroup !== node.stateGroup));
    place(members);
  }
  return gathered;
}

/** The positions at which a split would part a group. */
export function withinGroups(order: Node[]): Set<number> {
  const last = new Map(order.map(({ stateGroup }, index) => [stateGroup, index]));
  const within = new Set<number>();
  let reach = -1;
  order.forEach(({ stateGroup }, index) => {
    if (index <= reach) within.add(index);
    if (stateGroup !== undefined) reach = Math.max(reach, last.get(stateGroup)!);
  });
  return within;
}

/** These nodes, and all that share a group with one of them. */
export function withTheirGroups(nodes: Node[], ids: string[]): string[] {
  const chosen = new Set(ids);
  const groups = new Set(nodes.flatMap((n) => (chosen.has(n.id) ? (n.stateGroup ?? []) : [])));
  return nodes.flatMap((n) => (chosen.has(n.id) || groups.has(n.stateGroup ?? -1) ? n.id : []));
}
