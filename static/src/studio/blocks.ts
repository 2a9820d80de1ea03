/** Runs of nodes that can be drawn as one box, and the rows that are left when they are. */
import type { GraphNode } from "../types";
import { isInput } from "./draft";
import type { Node } from "./state";

export interface Block {
  key: string;
  name: string;
  start: number;
  end: number;
  /** A language model's layers start collapsed, and the ribbon then cuts only between them. */
  isLayer?: boolean;
}

/** One node, or one collapsed block. */
export interface Row {
  start: number;
  end: number;
  block?: Block;
}

const FEWEST_NODES = 4;
const MOST_NAME_PARTS = 6;

function prefixes(id: string): string[] {
  return [...id.matchAll(/(?<=.)[/_.]/g)]
    .slice(0, MOST_NAME_PARTS)
    .map(({ index }) => id.slice(0, index));
}

/** Nested models, scopes and names such as `block3_conv` all show in a node's id. */
function byName(order: GraphNode[]): Block[] {
  const found: Block[] = [];
  let open: { name: string; start: number }[] = [];
  for (let index = 0; index <= order.length; index++) {
    const scopes = prefixes(order[index]?.id ?? "");
    const ended = open.filter(({ name }, depth) => name !== scopes[depth]).reverse();
    for (const { name, start } of ended) {
      const fewest = order[start]!.id[name.length] === "/" ? 2 : FEWEST_NODES;
      if (index - start >= fewest) found.push({ key: "", name, start, end: index });
    }
    open = scopes.map((name, depth) =>
      open[depth]?.name === name ? open[depth] : { name, start: index },
    );
  }
  return found;
}

/** Whatever branches between two places where one node's outputs are all that crosses. */
function byShape(order: GraphNode[]): Block[] {
  const lastReader = new Map<string, number>();
  order.forEach((node, index) => node.inputs.forEach((id) => lastReader.set(id, index)));
  const found: Block[] = [];
  let [start, reach] = [0, 0];
  order.forEach((node, index) => {
    if (reach <= index) {
      if (index + 1 - start >= FEWEST_NODES)
        found.push({ key: "", name: node.id, start, end: index + 1 });
      start = index + 1;
    }
    if (!isInput(node)) reach = Math.max(reach, lastReader.get(node.id) ?? 0);
  });
  return found;
}

/** For each group of caches, the widest scope that holds no other, with all that lies amid it. */
function byCaches(order: Node[]): Block[] {
  const spans = new Map<string, { start: number; end: number; groups: Set<number> }>();
  order.forEach(({ id, stateGroup, holds }, index) => {
    for (const name of prefixes(id)) {
      const span = spans.get(name) ?? { start: index, end: 0, groups: new Set() };
      if (holds) span.groups.add(stateGroup!);
      spans.set(name, { ...span, end: index + 1 });
    }
  });
  const found: Block[] = [];
  for (const [name, { start, end, groups }] of spans) {
    const isFree = start >= (found.at(-1)?.end ?? 0);
    if (groups.size === 1 && isFree && end - start >= FEWEST_NODES)
      found.push({ key: "", name, start, end, isLayer: true });
  }
  return found.length > 1 ? found : [];
}

const overlapInPart = (a: Block, b: Block) =>
  (a.start < b.start && b.start < a.end && a.end < b.end) ||
  (b.start < a.start && a.start < b.end && b.end < a.end);

/** Outer blocks come before those within them, and no two overlap in part. */
export function findBlocks(order: Node[], hasLayers: boolean): Block[] {
  const layers = hasLayers ? byCaches(order) : [];
  const scopes = byName(order)
    .filter(({ start, end }) => end - start < 0.9 * order.length || order[start]!.group)
    .filter((block) => !layers.some((layer) => overlapInPart(block, layer)));
  const named = [...layers, ...scopes];
  const covered = new Uint8Array(order.length);
  for (const { start, end } of named) covered.fill(1, start, end);
  const shaped = byShape(order).filter(
    ({ start, end }) => !covered.subarray(start, end).includes(1),
  );
  const unique = new Map<string, Block>();
  for (const block of [...named, ...shaped]) {
    const key = `${order[block.start]!.id}\n${block.end - block.start}`;
    if (!unique.has(key)) unique.set(key, { ...block, key });
  }
  return [...unique.values()].sort((a, b) => a.start - b.start || b.end - a.end);
}

export const layersOf = (blocks: Block[]) => blocks.filter(({ isLayer }) => isLayer);

/** The blocks that hold no other. */
export const innermost = (blocks: Block[]) =>
  blocks.filter((block, index) => (blocks[index + 1]?.start ?? Infinity) >= block.end);

export function toRows(length: number, collapsed: Block[]): Row[] {
  const rows: Row[] = [];
  const starting = new Map(collapsed.toReversed().map((block) => [block.start, block]));
  for (let start = 0; start < length; start = rows.at(-1)!.end) {
    const block = starting.get(start);
    rows.push({ start, end: block?.end ?? start + 1, block });
  }
  return rows;
}
