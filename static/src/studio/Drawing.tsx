import { render } from "preact";

import { stageColour } from "../colours";
import { count, plural, shape, shorten } from "../format";
import graphStyles from "../styles/drawing.css?inline";
import "../styles/drawing.css";
import type { GraphNode } from "../types";
import type { Row } from "./blocks";
import { bounds, type Draft, isInput, stageAt } from "./draft";
import { download } from "./files";
import { type Layout, NODE_HEIGHT, NODE_WIDTH, ROW, rowTop } from "./layout";
import { largest, type Overlay, valueOver } from "./overlays";

const BOX = { width: NODE_WIDTH, height: NODE_HEIGHT, rx: 6 };

export interface Picture {
  draft: Draft;
  layout: Layout;
  /** Each row's value, where an overlay is on. */
  shading?: { values: number[]; most: number; show: Overlay["show"] };
  blocked: Set<string>;
}

export function shade(overlay: Overlay, { rows }: Layout): Picture["shading"] {
  const values = rows.map(({ start, end }) => valueOver(overlay, start, end));
  return { values, most: largest(values), show: overlay.show };
}

interface Props extends Picture {
  first: number;
  last: number;
  detailed: boolean;
  selected?: Set<string>;
  /** The rows at the ends of an edge that would run backwards. */
  refused?: number[];
  onPick?: (row: Row, event: MouseEvent) => void;
}

export function Drawing(props: Props) {
  const { draft, layout, first, last, refused } = props;
  const stageOf = (row: number) => stageAt(draft, layout.rows[row]!.start);
  return (
    <>
      {layout.edges
        .filter(({ from, to }) => to >= first && from < last)
        .map(({ from, to, path }) => {
          const cut =
            !isInput(draft.order[layout.rows[from]!.end - 1]!) && stageOf(from) !== stageOf(to);
          const kind = from === refused?.[0] && to === refused[1] ? "refused" : cut ? "cut" : "";
          return <path key={`${from} ${to}`} class={`edge ${kind}`} d={path} />;
        })}
      {layout.rows.slice(first, last).map((row, offset) => (
        <Box key={row.start} {...props} index={first + offset} />
      ))}
    </>
  );
}

function paramsText(nodes: GraphNode[]): string {
  const params = nodes.reduce((sum, node) => sum + node.params, 0);
  return params ? `${count(params)} ${params === 1 ? "param" : "params"}` : "";
}

function Box(props: Props & { index: number }) {
  const { draft, layout, shading, blocked, selected, detailed, onPick, index } = props;
  const row = layout.rows[index]!;
  const nodes = draft.order.slice(row.start, row.end);
  const node = nodes.at(-1)!;
  const marks = {
    selected: nodes.some(({ id }) => selected?.has(id)),
    blocked: nodes.some(({ id }) => blocked.has(id)),
    conflict: nodes.some((member) => member.receptive_field?.conflict),
    block: row.block,
    stateful: nodes.some(({ holds }) => holds),
  };
  const name = row.block?.name ?? node.id;
  const [output] = node.outputs;
  const size = output ? shorten(shape(output.shape).replaceAll(" × ", "×"), 17) : "";
  const value = shading?.values[index];
  const cost = (shading ? value && shading.show(value) : paramsText(nodes)) || "";
  const stroke = stageColour(stageAt(draft, row.start));
  const sign = marks.blocked ? "⚠ " : marks.conflict ? "≠ " : "";
  const operation = row.block ? `⊞ ${plural(nodes.length, "node")}` : node.op;
  // A long name gets the whole line, and the cost takes the shape's place.
  const crowded = name.length + cost.length > 30;
  return (
    <g
      class={["node", ...Object.entries(marks).flatMap(([mark, on]) => (on ? mark : []))].join(" ")}
      data-node-id={row.block ? undefined : node.id}
      data-block={row.block?.name}
      transform={`translate(${layout.xs[index]} ${rowTop(index)})`}
      onClick={(event) => (event.stopPropagation(), onPick?.(row, event))}
    >
      <title>{marks.stateful ? `${name}, which holds state` : name}</title>
      {row.block && <rect {...BOX} x={3} y={3} stroke={stroke} />}
      <rect {...BOX} stroke={stroke} />
      {!!value && <rect {...BOX} class="shade" opacity={(0.5 * value) / shading.most} />}
      {marks.stateful && (
        <g class="state-mark" transform={`translate(${NODE_WIDTH} 0)`}>
          <circle r={7.5} stroke={stroke} />
          <path d="M3.2 -1.6A3.6 3.6 0 1 0 3.2 1.6M3.6 -4.4V-1.2H0.6" />
        </g>
      )}
      {detailed && (
        <>
          <text x={9} y={16} class="name">
            {sign + shorten(name, 27).replace(/^…[^./]{0,11}[./]/, "…")}
          </text>
          <text x={NODE_WIDTH - 8} y={16} text-anchor="end">
            {crowded ? "" : cost}
          </text>
          <text x={9} y={31}>
            {operation.slice(0, 37 - Math.max(size.length, crowded && shading ? cost.length : 0))}
          </text>
          <text x={NODE_WIDTH - 8} y={31} text-anchor="end">
            {crowded && shading ? cost : size}
          </text>
        </>
      )}
    </g>
  );
}

/** The whole picture as a file that needs nothing else. Names go through the DOM, and stay text. */
export function downloadSvg(picture: Picture) {
  const { draft, layout } = picture;
  const [width, height] = [layout.width + 220, layout.rows.length * ROW];
  const holder = document.createElement("div");
  render(
    <svg class="exported" width={width} height={height} viewBox={`0 0 ${width} ${height}`}>
      <style>{graphStyles}</style>
      <rect width={width} height={height} fill="white" />
      {draft.targets.map(({ target, custom }, stage) => {
        const [top, bottom] = bounds(draft, stage).map((position) => layout.rowOf[position]! * ROW);
        const band = { y: top, width, height: bottom! - top! };
        return (
          <>
            <rect {...band} fill={stageColour(stage)} opacity={0.1} />
            <text x={width - 12} y={top! + 22} text-anchor="end">
              Stage {stage + 1}: {shorten(custom?.name ?? target, 18)}
            </text>
          </>
        );
      })}
      <g transform="translate(16)">
        <Drawing {...picture} first={0} last={layout.rows.length} detailed />
      </g>
    </svg>,
    holder,
  );
  // XML has no way to write control characters.
  const text = new XMLSerializer()
    .serializeToString(holder.firstChild!)
    .replace(/(?!\s)\p{Cc}|[\v\f]/gu, "\ufffd");
  download("plan.svg", text, "image/svg+xml");
}
