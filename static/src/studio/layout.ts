/**
 * One column of rows in the plan's order, so that every split is a level line which crosses exactly
 * the edges that it cuts. An edge that skips rows runs on a rail to the left of them.
 */
import type { GraphNode } from "../types";
import type { Frame, Row } from "./rows";

export const HEIGHTS = { node: 27, minor: 20, block: 32, run: 60 };
export const GAP = 16;
/** A frame's room for its label, and how far it stands out from what it holds. */
export const FRAME_HEAD = 24;
export const FRAME_MARGIN = 6;
/** From a box's left side to its glyph, and to the edges between neighbours. */
export const SPINE = 18;
const [RAIL_STEP, RAILS_LEAST, RAILS_MOST] = [11, 48, 220];

export interface Edge {
  from: number;
  to: number;
  path: string;
}

export interface Layout {
  rows: Row[];
  frames: (Frame & { top: number; bottom: number })[];
  /** The row of each position, and after the last, the number of rows. */
  rowOf: number[];
  /** Of each row's box. */
  tops: number[];
  /** Where a split before each row lies, and after the last, the layout's height. */
  levels: number[];
  /** The boxes' left side is at 0, and rails and frames reach this far to the left of it. */
  margin: number;
  /** How far frames reach past the boxes' right side. */
  outset: number;
  edges: Edge[];
  height: number;
}

export function layOut(order: GraphNode[], shown: { rows: Row[]; frames: Frame[] }): Layout {
  const { rows } = shown;
  const rowOf = rows.flatMap(({ start, end }, row) => new Array<number>(end - start).fill(row));
  const { tops, levels, frames } = stack(rows, shown.frames);
  const parents = parentsOf(order, rows, rowOf);
  const { railOf, count } = assignRails(parents);
  const outset = FRAME_MARGIN * frames.reduce((most, each) => Math.max(most, each.levels), 0);
  const clear = outset + 14;
  const step = Math.min(RAIL_STEP, RAILS_MOST / count);

  const height = (row: number) => HEIGHTS[rows[row]!.form];
  const pathOf = (from: number, to: number) => {
    if (to === from + 1)
      return `M${SPINE} ${tops[from]! + height(from)}V${tops[to]! - 1}m-3.5 -4.5l3.5 4.5l3.5 -4.5`;
    const x = -clear - step * railOf.get(from)!;
    const [leaves, enters] = [tops[from]! + height(from) - 7, tops[to]! + 8];
    return `M0 ${leaves}H${x + 7}q-7 0 -7 7V${enters - 7}q0 7 7 7H-1m-4.5 -3.5l4.5 3.5l-4.5 3.5`;
  };
  return {
    rows,
    frames,
    rowOf: [...rowOf, rows.length],
    tops,
    levels,
    margin: Math.max(RAILS_LEAST, clear + step * count + 4),
    outset,
    edges: parents.flatMap((all, to) => all.map((from) => ({ from, to, path: pathOf(from, to) }))),
    height: levels.at(-1)!,
  };
}

/** A split's level lies outside the frames that end or begin there. */
function stack(rows: Row[], innerFirst: Frame[]) {
  const frames = innerFirst.map((frame) => ({ ...frame, top: 0, bottom: 0 }));
  const [opening, closing] = [
    rows.map(() => frames.slice(0, 0)),
    rows.map(() => frames.slice(0, 0)),
  ];
  for (const frame of frames) {
    opening[frame.first]!.unshift(frame);
    closing[frame.last - 1]!.push(frame);
  }
  const levels = [0];
  const tops = rows.map(({ form }, row) => {
    let y = levels[row]! + GAP / 2;
    for (const frame of opening[row]!) [frame.top, y] = [y, y + FRAME_HEAD];
    const top = y;
    y += HEIGHTS[form];
    for (const frame of closing[row]!) frame.bottom = y += FRAME_MARGIN;
    levels.push(y + GAP / 2);
    return top;
  });
  return { tops, levels, frames: frames.toReversed() };
}

function parentsOf(order: GraphNode[], rows: Row[], rowOf: number[]): number[][] {
  const rowById = new Map(order.map((node, index) => [node.id, rowOf[index]!]));
  return rows.map(({ start, end }, row) => {
    const read = order.slice(start, end).flatMap(({ inputs }) => inputs);
    return [...new Set(read.map((id) => rowById.get(id)!))].filter((parent) => parent !== row);
  });
}

/** A row holds one rail until its last reader. Short rails lie nearest, so that few cross. */
function assignRails(parents: number[][]) {
  const lastReader = new Map<number, number>();
  parents.forEach((all, to) => all.forEach((from) => to > from + 1 && lastReader.set(from, to)));
  const taken: Uint8Array[] = [];
  const railOf = new Map<number, number>();
  for (const [from, to] of [...lastReader].sort((a, b) => a[1] - a[0] - (b[1] - b[0]))) {
    let rail = taken.findIndex((gaps) => !gaps.subarray(from, to).includes(1));
    if (rail < 0) rail = taken.push(new Uint8Array(parents.length)) - 1;
    taken[rail]!.fill(1, from, to);
    railOf.set(from, rail);
  }
  return { railOf, count: taken.length };
}

/** While a split is dragged through a closed box, it lies as far down the box as it has come. */
export function levelOf({ rows, rowOf, tops, levels }: Layout, position: number): number {
  const index = rowOf[position]!;
  const row = rows[index];
  if (!row || row.start === position) return levels[index]!;
  const share = (position - row.start) / (row.end - row.start);
  return tops[index]! + share * HEIGHTS[row.form];
}
