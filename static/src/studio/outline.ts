/** What the server's outline says of each node: its kind, its block and the names of its axes. */
import { shape } from "../format";
import type { Graph, GraphNode, Outline, Tensor } from "../types";

export type Kind = Outline["kinds"][number];

/** A block of the model. A plan may scatter its nodes over several stages. */
export interface Scope {
  name: string;
  label: string;
  /** The same for siblings that repeat one structure. */
  series: string | null;
  parent?: Scope;
  /** How many operations it holds. */
  size: number;
}

export interface Outlined {
  kind?: Kind;
  /** The innermost block around the node. An input has none. */
  scope?: Scope;
  /** The names of its outputs' axes, by tensor. */
  dimensions?: Outline["dimensions"];
  /** Its index in the server's list of nodes, and that list's length. */
  listed?: { index: number; among: number };
}

/** The graph in the outline's order, in which the nodes of each block lie together. */
export function outlined(graph: Graph, { order, kinds, blocks, dimensions }: Outline): Graph {
  const operations = [0];
  for (const index of order) operations.push(operations.at(-1)! + Number(kinds[index] !== "input"));
  const scopeAt = new Array<Scope | undefined>(order.length);
  // A block comes before those within it.
  for (const { name, label, series, start, end } of blocks) {
    const [parent, size] = [scopeAt[start], operations[end]! - operations[start]!];
    scopeAt.fill({ name, label, series, parent, size }, start, end);
  }
  const nodes = order.map((index, position): GraphNode & Outlined => {
    const kind = kinds[index];
    const scope = kind === "input" ? undefined : scopeAt[position];
    const listed = { index, among: graph.nodes.length };
    return { ...graph.nodes[index]!, kind, scope, dimensions, listed };
  });
  return { ...graph, nodes };
}

/** The blocks around a node, from the outermost. */
export const scopesOf = (scope?: Scope): Scope[] =>
  scope ? [...scopesOf(scope.parent), scope] : [];

export const outermost = (scope?: Scope): Scope | undefined =>
  scope?.parent ? outermost(scope.parent) : scope;

/** Such as `batch × sequence × 384`. Beside named axes, the others have their example's size. */
export function namedShape(tensor: Tensor, dimensions?: Outline["dimensions"]): string {
  const names = dimensions?.[tensor.id];
  if (!Array.isArray(names)) return shape(tensor.shape);
  const sizeOf = (axis: number) => tensor.shape?.[axis] ?? tensor.example?.[axis] ?? "?";
  return names.map((name, axis) => name ?? sizeOf(axis)).join(" × ");
}
