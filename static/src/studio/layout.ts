/**
 * A row for each node or collapsed block, in the plan's order, so that every split is a level line which crosses
 * exactly the edges that it cuts. A node holds its lane until its last reader has been drawn.
 */
import type { GraphNode } from "../types";
import type { Row } from "./blocks";

export const NODE_WIDTH = 232;
export const NODE_HEIGHT = 38;
export const ROW = 62;
const LANE = NODE_WIDTH + 24;

export interface Edge {
  from: number;
  to: number;
  path: string;
}

export interface Layout {
  rows: Row[];
  /** The row of each position, and after the last, the number of rows. */
  rowOf: number[];
  xs: number[];
  edges: Edge[];
  width: number;
}

export const rowTop = (index: number) => index * ROW + (ROW - NODE_HEIGHT) / 2;

export function layOut(order: GraphNode[], rows: Row[]): Layout {
  const rowOf = rows.flatMap(({ start, end }, row) => new Array<number>(end - start).fill(row));
  const indexOf = new Map(order.map((node, index) => [node.id, rowOf[index]!]));
  const parents = rows.map(({ start, end }, row) => {
    const read = order
      .slice(start, end)
      .flatMap((node) => node.inputs.map((id) => indexOf.get(id)!));
    return [...new Set(read)].filter((parent) => parent !== row);
  });
  const lastReader = rows.map((_, index) => index);
  parents.forEach((sources, index) => sources.forEach((parent) => (lastReader[parent] = index)));

  const heldUntil: number[] = [];
  const lanes: number[] = [];
  parents.forEach((sources, index) => {
    const ending = sources.filter((parent) => lastReader[parent] === index).map((p) => lanes[p]!);
    const free = heldUntil.findIndex((until) => until < index);
    const lane = ending.length ? Math.min(...ending) : free >= 0 ? free : heldUntil.length;
    heldUntil[lane] = lastReader[index]!;
    lanes.push(lane);
  });

  const xs = lanes.map((lane) => lane * LANE);
  const edges = parents.flatMap((sources, to) =>
    sources.map((from) => {
      const [x1, x2] = [xs[from]! + NODE_WIDTH / 2, xs[to]! + NODE_WIDTH / 2];
      const [end, bend] = [rowTop(to), rowTop(to - 1) + NODE_HEIGHT];
      const middle = (bend + end) / 2;
      const turn =
        x1 === x2 ? `V${end}` : `V${bend}C${x1} ${middle + 6} ${x2} ${middle - 6} ${x2} ${end}`;
      return { from, to, path: `M${x1} ${rowTop(from) + NODE_HEIGHT}${turn}` };
    }),
  );
  return {
    rows,
    rowOf: [...rowOf, rows.length],
    xs,
    edges,
    width: (heldUntil.length - 1) * LANE + NODE_WIDTH,
  };
}
