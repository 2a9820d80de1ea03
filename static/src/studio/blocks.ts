/** The model's blocks, where a plan's order has put them. */
import { isInput } from "./draft";
import { type Scope, scopesOf } from "./outline";
import type { Node } from "./state";

/** Positions in a draft's order. The end is exclusive. */
export interface Span {
  start: number;
  end: number;
}

export interface Block extends Span {
  scope: Scope;
  children: Block[];
  /** False for each piece of a block that the plan has scattered. */
  whole: boolean;
}

/** A model of so few nodes is easier to read with every block open. */
export const isSmall = (order: Node[]) => order.length <= 16;

export const holds = ({ start, end }: Span, position: number) => start < position && position < end;

/** The top-level blocks. */
export function findBlocks(order: Node[]): Block[] {
  const top: Block[] = [];
  const sizes = new Map<Block, number>();
  let open: Block[] = [];
  order.forEach((node, start) => {
    if (isInput(node)) return;
    let siblings = top;
    open = scopesOf(node.scope).map((scope, depth) => {
      let block = open[depth];
      if (block?.scope !== scope) {
        block = { scope, start, end: start, children: [], whole: false };
        siblings.push(block);
      }
      sizes.set(block, (sizes.get(block) ?? 0) + 1);
      block.end = start + 1;
      block.whole = sizes.get(block) === scope.size;
      siblings = block.children;
      return block;
    });
  });
  return top;
}

export const everyBlock = (blocks: Block[]): Block[] =>
  blocks.flatMap((block) => [block, ...everyBlock(block.children)]);

/** For each position at which a whole block ends, the outermost that does. */
export const blockEnds = (blocks: Block[]) =>
  new Map(
    everyBlock(blocks)
      .filter(({ whole }) => whole)
      .toReversed()
      .map((block) => [block.end, block]),
  );

/** A block's label, after those of the blocks around it. */
export const pathOf = (scope: Scope) =>
  scopesOf(scope)
    .map(({ label }) => label)
    .join(" › ");

/** The number that tells a repeated block from its siblings, or else its whole label. */
export const numberOf = ({ label }: Scope) => /\d+(?=\D*$)/.exec(label)?.[0] ?? label;

/** Among more siblings than this, those that are only named alike make a run too. */
const CROWD = 8;
const SHORTEST_RUN = 3;

/** The siblings in groups: each is a run of repeated blocks, or one block alone. */
export function inRuns(siblings: Block[]): Block[][] {
  const stem = ({ scope }: Block) => scope.label.replace(/\d+(?=\D*$)/, "");
  const follows = (a: Block, b: Block) =>
    a.end === b.start &&
    a.whole &&
    b.whole &&
    ((!!a.scope.series && a.scope.series === b.scope.series) ||
      (siblings.length > CROWD && stem(a) === stem(b)));
  const groups: Block[][] = [];
  for (const block of siblings) {
    const group = groups.at(-1);
    if (group && follows(group.at(-1)!, block)) group.push(block);
    else groups.push([block]);
  }
  return groups.flatMap((group) =>
    group.length >= SHORTEST_RUN ? [group] : group.map((block) => [block]),
  );
}

/** Such as `layers 0–11`. */
export function runLabel(run: Block[]): string {
  const [first, last] = [run[0]!.scope.label, run.at(-1)!.scope.label];
  const [from, to] = [first, last].map((label) => /^(.*?)[ ._/-]?(\d+)$/.exec(label));
  if (!from || !to || from[1] !== to[1]) return `${first} – ${last}`;
  return `${from[1]!.replace(/(layer|block|stage|part)$/i, "$1s")} ${from[2]}–${to[2]}`.trim();
}
