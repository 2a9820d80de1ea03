/** How the ribbon divides its width, and what it names. */
import { type Block, isSmall, type Span } from "./blocks";
import { widthOf } from "./fitting";
import type { Scope } from "./outline";
import type { Node } from "./state";

/** A block, or a node outside any. */
export interface Segment extends Span {
  label: string;
  scope?: Scope;
  /** Its layers, which are named in a second line. */
  parts: Segment[];
}

/** At most this share of the ribbon goes to widening short blocks, so that their names fit. */
const MOST_WIDENED = 0.3;
const LONGEST_NAME = 110;

function segmentsOf(order: Node[], blocks: Block[], { start, end }: Span, top: boolean): Segment[] {
  const starting = new Map(blocks.map((block) => [block.start, block]));
  const segments: Segment[] = [];
  for (let at = start; at < end; at = segments.at(-1)!.end) {
    const block = starting.get(at);
    if (!block) {
      segments.push({ start: at, end: at + 1, label: order[at]!.id, parts: [] });
      continue;
    }
    const { scope, children } = block;
    let parts: Segment[] = [];
    if (top && isSmall(order)) parts = segmentsOf(order, [], block, false);
    else if (top && hasLayers(block)) parts = segmentsOf(order, children, block, false);
    segments.push({ start: at, end: block.end, label: scope.label, scope, parts });
  }
  return segments;
}

function hasLayers({ start, end, children }: Block): boolean {
  const layers = children.filter(({ scope }) => scope.series);
  return 2 * layers.reduce((sum, layer) => sum + layer.end - layer.start, 0) > end - start;
}

export function ribbonAxis(order: Node[], blocks: Block[], width: number) {
  const segments = segmentsOf(order, blocks, { start: 0, end: order.length }, true);
  const even = width / order.length;
  // A language model's embedding and its head are one node each.
  const cramped = segments
    .filter(({ scope }) => scope && !scope.series)
    .map(({ start, end, label }) => ({
      start,
      end,
      room: Math.min(LONGEST_NAME, widthOf(label, "detail") + 14),
    }))
    .filter(({ start, end, room }) => (end - start) * even < room);
  const widened: typeof cramped = [];
  let taken = 0;
  for (const each of cramped.sort((a, b) => a.room - b.room)) {
    if (taken + each.room > MOST_WIDENED * width) break;
    widened.push(each);
    taken += each.room;
  }
  const others = widened.reduce((left, { start, end }) => left - (end - start), order.length);
  const widths = new Array<number>(order.length).fill(
    widened.length ? (width - taken) / others : even,
  );
  for (const { start, end, room } of widened) widths.fill(room / (end - start), start, end);

  let reached = 0;
  return {
    segments,
    /** Each has a bar, and a split stops at its end. */
    finest: segments.flatMap((segment) => (segment.parts.length ? segment.parts : segment)),
    /** Of each position. */
    xs: [0, ...widths.map((each) => (reached += each))],
  };
}
