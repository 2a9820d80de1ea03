/** What the graph shows of an order: a row for each box, and a frame around whatever is open. */
import { plural } from "../format";
import { type Block, holds, inRuns, isSmall, runLabel, type Span } from "./blocks";
import { isInput } from "./draft";
import type { Scope } from "./outline";
import type { Node } from "./state";

/** What opens and closes: a block, or by its name a run of blocks or a few minor nodes. */
export type Fold = Scope | string;

export interface Row extends Span {
  /** A minor row holds nodes that do next to no work, and is drawn small. */
  form: "node" | "minor" | "block" | "run";
  label: string;
  note: string;
  /** What a click opens. */
  fold?: Fold;
  /** The blocks within it. A split between two of them divides the box, and leaves it closed. */
  parts: Block[];
}

export interface Frame {
  fold: Fold;
  label: string;
  /** Its rows. The last is exclusive. */
  first: number;
  last: number;
  /** How many frames deep it is at most, itself included. */
  levels: number;
  /** A split within it keeps it open. */
  held: boolean;
}

export function toRows(
  order: Node[],
  blocks: Block[],
  cuts: number[],
  isOpen: (fold: Fold) => boolean,
) {
  const rows: Row[] = [];
  const frames: Frame[] = [];
  const cutsIn = (span: Span) => cuts.filter((cut) => holds(span, cut));

  function addFrame(fold: Fold, label: string, held: boolean, addRows: () => void) {
    const [first, inner] = [rows.length, frames.length];
    addRows();
    const levels = 1 + frames.slice(inner).reduce((most, each) => Math.max(most, each.levels), 0);
    frames.push({ fold, label, first, last: rows.length, levels, held });
  }

  function addNode(start: number, label: string) {
    const node = order[start]!;
    const form = isMinor(node) && !isSmall(order) ? "minor" : "node";
    const note = label.startsWith(node.op) ? "" : node.op;
    rows.push({ form, start, end: start + 1, label, note, parts: [] });
  }

  function addNodes(from: number, to: number, within?: Scope) {
    const joins = (at: number) => at < to && isMinor(order[at]!) && !cuts.includes(at);
    for (let start = from, end; start < to; start = end) {
      for (end = start + 1; isMinor(order[start]!) && joins(end);) end++;
      const nodes = order.slice(start, end);
      const fold = `nodes from ${nodes[0]!.id}`;
      const addEach = () => nodes.forEach(({ id }, at) => addNode(start + at, nameIn(within, id)));
      if (nodes.length === 1 || isSmall(order)) addEach();
      else if (isOpen(fold)) addFrame(fold, minorLabel(nodes), false, addEach);
      else
        rows.push({
          form: "minor",
          start,
          end,
          label: minorLabel(nodes),
          note: "",
          fold,
          parts: [],
        });
    }
  }

  function addBlock(block: Block) {
    const { scope, children, start, end } = block;
    if (end - start === 1) return addNode(start, scope.label);
    const inner = cutsIn(block);
    const held = inner.some((cut) => !children.some((child) => child.end === cut));
    if (held || isOpen(scope))
      return addFrame(scope, scope.label, held, () => addAll(children, block, scope));
    [start, ...inner].forEach((from, piece) => {
      const to = inner[piece] ?? end;
      const parts = children.filter((child) => from <= child.start && child.end <= to);
      const note = inner.length || !block.whole ? "in part" : plural(to - from, "node");
      rows.push({
        form: "block",
        start: from,
        end: to,
        label: scope.label,
        note,
        fold: scope,
        parts,
      });
    });
  }

  function addRun(run: Block[]) {
    const fold = runFold(run);
    if (isOpen(fold)) return addFrame(fold, runLabel(run), false, () => run.forEach(addBlock));
    const isClosed = (block: Block) => !isOpen(block.scope) && !cutsIn(block).length;
    const joins = (at: number) => !!run[at] && isClosed(run[at]) && !cuts.includes(run[at].start);
    for (let from = 0, to; from < run.length; from = to) {
      for (to = from + 1; isClosed(run[from]!) && joins(to);) to++;
      const parts = run.slice(from, to);
      const { start, scope } = parts[0]!;
      const alike = parts.every((part) => scope.series && part.scope.series === scope.series);
      const note = alike ? `× ${parts.length}` : plural(parts.length, "block");
      const end = parts.at(-1)!.end;
      if (parts.length === 1) addBlock(parts[0]!);
      else rows.push({ form: "run", start, end, label: runLabel(parts), note, fold, parts });
    }
  }

  function addAll(siblings: Block[], { start, end }: Span, within?: Scope) {
    let at = start;
    for (const group of inRuns(siblings)) {
      addNodes(at, group[0]!.start, within);
      if (group.length > 1 && !isSmall(order)) addRun(group);
      else group.forEach(addBlock);
      at = group.at(-1)!.end;
    }
    addNodes(at, end, within);
  }

  addAll(blocks, { start: 0, end: order.length });
  return { rows, frames };
}

const isMinor = (node: Node) => node.kind === "shape" || isInput(node);

const runFold = (run: Block[]) => `run from ${run[0]!.scope.name}`;

/** A frame already says which block a node is in. */
function nameIn(scope: Scope | undefined, id: string): string {
  const rest = scope && id.startsWith(scope.name) ? id.slice(scope.name.length) : "";
  return /^[/._]./.test(rest) ? rest.slice(1) : id;
}

function minorLabel(nodes: Node[]): string {
  const inputs = nodes.filter(isInput).map(({ id }) => id);
  const steps = nodes.length > inputs.length && plural(nodes.length - inputs.length, "shape step");
  return [inputs.join(", "), steps].filter(Boolean).join(" and ");
}
