/**
 * A plan while it is edited: an order of the nodes, and the positions at which it is cut.
 * Every valid plan is such a thing, for the order that lists its stages one after another.
 */
import type { Graph, GraphNode, Placement, Stage } from "../types";
import { outermost } from "./outline";
import { gatherGroups, type Node, withinGroups, withTheirGroups } from "./state";
import { identity } from "./targets";

/** How a split's tensors travel. Without one, they are exact. */
export type Transfer = Stage["transfer"];

export interface Draft {
  order: Node[];
  /** The positions among the nodes of one state, where no split goes. */
  closed: Set<number>;
  /** Each is the index of a stage's first node. */
  cuts: number[];
  /** For each cut, how it sends. A plan file holds that in the stage before it. */
  transfers: Transfer[];
  /** For each cut, an id that it keeps while it moves and others come and go. Never stored. */
  cutIds: number[];
  targets: Placement[];
  /** Whether a proposal has taken any from the plan. Never stored. */
  keepsTransfers?: boolean;
}

let lastCutId = 0;

export const isInput = (node: GraphNode) => node.op === "Input" && !node.reads.length;

export function fromStages(graph: Graph, stages: Stage[]): Draft {
  const inputs = new Map(graph.nodes.filter(isInput).map((node) => [node.id, node]));
  const read = new Set(graph.nodes.flatMap((node) => node.inputs));
  // A language model's inputs belong together, at the top.
  const order = [...inputs.values()].filter((node) => graph.generates || !read.has(node.id));
  for (const { id } of order) inputs.delete(id);
  const starts = stages.map((stage) => {
    const start = order.length;
    const members = new Set(stage.nodes);
    const nodes = gatherGroups(graph.nodes.filter((n) => members.has(n.id) && !isInput(n)));
    let blockStart = start;
    nodes.forEach((node, index) => {
      const block = outermost(node.scope);
      if (!block || block !== outermost(nodes[index - 1]?.scope)) blockStart = order.length;
      // An input stands just before its first reader, or before the block that holds it.
      for (const parent of node.inputs) {
        if (inputs.has(parent)) order.splice(blockStart++, 0, inputs.get(parent)!);
        inputs.delete(parent);
      }
      order.push(node);
    });
    return start;
  });
  return {
    order,
    closed: withinGroups(order),
    cuts: starts.slice(1),
    targets: stages.map(({ target, custom }) => ({ target, custom })),
    transfers: stages
      .slice(0, -1)
      .map((stage) => stage.transfer ?? (stage.half_transfer ? "float16" : undefined)),
    cutIds: starts.slice(1).map(() => ++lastCutId),
  };
}

export const nodesBefore = ({ order, cuts }: Draft, cut: number) =>
  order.slice(0, cuts[cut]).map(({ id }) => id);

/** For each cut of `next`, the cut of `previous` that has the same nodes before it, or -1. */
function sameCuts(next: Draft, previous: Draft): number[] {
  const sides = (draft: Draft) =>
    draft.cuts.map((_, cut) => JSON.stringify(nodesBefore(draft, cut).sort()));
  const known = sides(previous);
  return sides(next).map((side) => known.indexOf(side));
}

export const isSamePlan = (a: Draft, b: Draft) =>
  a.targets.map(identity).join() === b.targets.map(identity).join() &&
  sameCuts(a, b).every((same, cut) => same === cut && a.transfers[cut] === b.transfers[cut]);

export function keepCutIds(next: Draft, previous: Draft): Draft {
  const same = sameCuts(next, previous);
  return { ...next, cutIds: next.cutIds.map((id, cut) => previous.cutIds[same[cut]!] ?? id) };
}

/** A split that the planner leaves in place, and chooses no transfer for, keeps the plan's. */
export function fromProposal(graph: Graph, stages: Stage[], plan: Draft): Draft {
  const proposed = keepCutIds(fromStages(graph, stages), plan);
  const transfers = proposed.cutIds.map(
    (id, cut) => proposed.transfers[cut] ?? plan.transfers[plan.cutIds.indexOf(id)],
  );
  const keepsTransfers = transfers.some((own, cut) => own !== proposed.transfers[cut]);
  return { ...proposed, transfers, keepsTransfers };
}

export function bounds({ order, cuts }: Draft, stage: number): [number, number] {
  return [cuts[stage - 1] ?? 0, cuts[stage] ?? order.length];
}

export function toStages(draft: Draft): Stage[] {
  return draft.targets.map((target, stage) => ({
    ...target,
    transfer: draft.transfers[stage],
    nodes: draft.order.slice(...bounds(draft, stage)).map((node) => node.id),
  }));
}

/** Names no node, since a large graph's names would take most of an estimate's time. */
export function toNumberedStages(draft: Draft) {
  // The inputs that the studio hides belong to no stage, so any number does for them.
  const node_stages = new Array<number>(draft.order[0]!.listed!.among).fill(1);
  const stages = draft.targets.map((target, stage) => {
    for (const { listed } of draft.order.slice(...bounds(draft, stage)))
      node_stages[listed!.index] = stage + 1;
    return { ...target, transfer: draft.transfers[stage] };
  });
  return { stages, node_stages };
}

export const stageAt = ({ cuts }: Draft, index: number) =>
  cuts.filter((cut) => cut <= index).length;

export function canCut({ order, cuts, closed }: Draft, position: number): boolean {
  const before = order[position - 1];
  const isTaken = cuts.includes(position) || closed.has(position);
  return !!before && position < order.length && !isInput(before) && !isTaken;
}

export function addCut(draft: Draft, position: number): Draft {
  if (!canCut(draft, position)) return draft;
  const stage = stageAt(draft, position);
  return {
    ...draft,
    cuts: draft.cuts.toSpliced(stage, 0, position),
    transfers: draft.transfers.toSpliced(stage, 0, undefined),
    cutIds: draft.cutIds.toSpliced(stage, 0, ++lastCutId),
    targets: draft.targets.toSpliced(stage, 0, draft.targets[stage]!),
  };
}

export function removeCut(draft: Draft, cut: number): Draft {
  return {
    ...draft,
    cuts: draft.cuts.toSpliced(cut, 1),
    transfers: draft.transfers.toSpliced(cut, 1),
    cutIds: draft.cutIds.toSpliced(cut, 1),
    targets: draft.targets.toSpliced(cut + 1, 1),
  };
}

/** The positions that a cut can take without passing its neighbours. */
export function range(draft: Draft, cut: number): number[] {
  const [first, last] = [bounds(draft, cut)[0] + 1, bounds(draft, cut + 1)[1] - 1];
  return Array.from({ length: last - first + 1 }, (_, offset) => first + offset).filter(
    (position) => position === draft.cuts[cut] || canCut(draft, position),
  );
}

export function moveCut(draft: Draft, cut: number, position: number): Draft {
  return position === draft.cuts[cut] ? draft : { ...draft, cuts: draft.cuts.with(cut, position) };
}

/** The bytes that would cross a cut at each position. */
export function crossingBytes(order: GraphNode[]): number[] {
  const lastReader = new Map<string, number>();
  order.forEach((node, index) => node.reads.forEach((tensor) => lastReader.set(tensor, index)));
  const change = new Array<number>(order.length + 1).fill(0);
  order.forEach((node, index) => {
    for (const tensor of isInput(node) ? [] : node.outputs) {
      change[index + 1]! += tensor.bytes ?? 0;
      change[(lastReader.get(tensor.id) ?? index) + 1]! -= tensor.bytes ?? 0;
    }
  });
  let total = 0;
  return change.map((step) => (total += step));
}

export interface Refusal {
  reason: string;
  edge: [string, string];
}

/** The draft with some nodes in another stage, or why they cannot go there. A state moves whole. */
export function moveNodes(graph: Graph, draft: Draft, ids: string[], to: number): Draft | Refusal {
  const stageOf = new Map(draft.order.map((node, index) => [node.id, stageAt(draft, index)]));
  for (const id of withTheirGroups(draft.order, ids)) stageOf.set(id, to);
  const operations = graph.nodes.filter((node) => !isInput(node));
  for (const input of graph.nodes.filter(isInput)) stageOf.set(input.id, 0);
  for (const node of operations) {
    const late = node.inputs.find((parent) => stageOf.get(parent)! > stageOf.get(node.id)!);
    if (late)
      return {
        reason: `The edge from “${late}” to “${node.id}” would run backwards.`,
        edge: [late, node.id],
      };
  }
  const stages = draft.targets.map((target, stage) => ({
    ...target,
    nodes: operations.filter((node) => stageOf.get(node.id) === stage).map((node) => node.id),
  }));
  const kept = [...stages.keys()].filter((stage) => stages[stage]!.nodes.length);
  // An emptied stage loses the cut on the side to which its nodes went.
  const cutAfter = (stage: number, next: number) => (to <= stage ? next - 1 : stage);
  const keptCuts = kept.slice(1).map((next, at) => cutAfter(kept[at]!, next));
  const keptStages = kept.map((stage) => stages[stage]!);
  return {
    ...fromStages(graph, keptStages),
    transfers: keptCuts.map((cut) => draft.transfers[cut]),
    cutIds: keptCuts.map((cut) => draft.cutIds[cut]!),
  };
}

export function placeStage(draft: Draft, stage: number, placement: Placement): Draft {
  return { ...draft, targets: draft.targets.with(stage, placement) };
}

export function sendCut(draft: Draft, cut: number, transfer: Transfer): Draft {
  return { ...draft, transfers: draft.transfers.with(cut, transfer) };
}

/** The chain around a node, from one fork or join to the next. */
export function branchOf(graph: Graph, id: string): string[] {
  const parents = new Map(graph.nodes.map((node) => [node.id, node.inputs]));
  const readers = new Map(graph.nodes.map((node) => [node.id, [] as string[]]));
  for (const node of graph.nodes)
    node.inputs.forEach((parent) => readers.get(parent)!.push(node.id));
  const branch = [id];
  for (const onward of [parents, readers]) {
    for (let next = onward.get(id)!; next.length === 1; next = onward.get(next[0]!)!) {
      if (parents.get(next[0]!)!.length !== 1 || readers.get(next[0]!)!.length > 1) break;
      branch.push(next[0]!);
    }
  }
  return branch;
}
