import { render } from "preact";

import { stageColour } from "../colours";
import { shorten } from "../format";
import graphStyles from "../styles/drawing.css?inline";
import "../styles/drawing.css";
import type { Block } from "./blocks";
import { Box } from "./Box";
import { bounds, type Draft, isInput, stageAt } from "./draft";
import { download } from "./files";
import { fitted } from "./fitting";
import { FRAME_HEAD, FRAME_MARGIN, type Layout, levelOf, SPINE } from "./layout";
import type { Costs } from "./overlays";
import type { Frame, Row } from "./rows";

const [EXPORTED_BOX, EXPORTED_GUTTER] = [760, 220];

export interface Picture {
  draft: Draft;
  layout: Layout;
  costs: Costs;
  blocked: Set<string>;
}

/** An exported picture has none. */
export interface Handlers {
  onPick?: (row: Row, event: MouseEvent) => void;
  onOpen?: (row: Row, part: Block) => void;
  onClose?: (frame: Frame) => void;
  onSplit?: (position: number) => void;
}

interface Props extends Picture, Handlers {
  first: number;
  last: number;
  /** Of the boxes. */
  width: number;
  detailed: boolean;
  selected?: Set<string>;
  /** The rows at the ends of an edge that would run backwards. */
  refused?: number[];
}

export function Drawing(props: Props) {
  const { draft, layout, first, last, refused } = props;
  const { rows } = layout;
  const stageOf = (row: number) => stageAt(draft, rows[row]!.start);
  const edgeKind = (from: number, to: number) => {
    if (from === refused?.[0] && to === refused[1]) return "refused";
    if (!isInput(draft.order[rows[from]!.end - 1]!) && stageOf(from) !== stageOf(to)) return "cut";
    return rows[from]!.form === "minor" || rows[to]!.form === "minor" ? "faint" : "";
  };
  return (
    <g transform={`translate(${layout.margin})`}>
      {layout.frames
        .filter((frame) => frame.last > first && frame.first < last)
        .map((frame) => (
          <OpenBlock key={frame.top} {...props} frame={frame} />
        ))}
      {layout.edges
        .filter(({ from, to }) => to >= first && from < last)
        .map(({ from, to, path }) => (
          <path key={`${from} ${to}`} class={`edge ${edgeKind(from, to)}`} d={path} />
        ))}
      {rows.slice(first, last).map((row, offset) => (
        <Box key={row.start} {...props} index={first + offset} />
      ))}
    </g>
  );
}

function OpenBlock({ frame, width, onClose }: Props & { frame: Layout["frames"][number] }) {
  const { fold, label, top, bottom, held } = frame;
  const name = typeof fold === "object" ? fold.name : label;
  const outset = FRAME_MARGIN * frame.levels;
  const across = { x: -outset, width: width + 2 * outset, rx: 10 };
  return (
    <g class={held ? "frame held" : "frame"} transform={`translate(0 ${top})`}>
      <rect {...across} height={bottom - top} />
      <g
        class="head"
        data-open={name}
        onClick={(event) => {
          event.stopPropagation();
          // The first click of two opened it.
          if (!held && event.detail < 2) onClose?.(frame);
        }}
      >
        <title>{held ? `A split keeps ${name} open` : `Close ${name}`}</title>
        <rect {...across} height={FRAME_HEAD} />
        {!held && <path class="chevron" d={`M${SPINE + 16} 10.5l4 4l4 -4`} />}
        <text x={SPINE + (held ? 16 : 31)} y={16.5}>
          {fitted(label, width - 80, "name")}
        </text>
      </g>
    </g>
  );
}

/** The whole picture as a file that needs nothing else. Names go through the DOM, and stay text. */
export function downloadSvg(picture: Picture) {
  const { draft, layout } = picture;
  const [width, height] = [layout.margin + EXPORTED_BOX + EXPORTED_GUTTER, layout.height];
  const holder = document.createElement("div");
  render(
    <svg class="exported" width={width} height={height} viewBox={`0 0 ${width} ${height}`}>
      <style>{graphStyles}</style>
      <rect width={width} height={height} fill="white" />
      {draft.targets.map(({ target, custom }, stage) => {
        const [top, bottom] = bounds(draft, stage).map((position) => levelOf(layout, position));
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
      <Drawing {...picture} first={0} last={layout.rows.length} width={EXPORTED_BOX} detailed />
    </svg>,
    holder,
  );
  // XML has no way to write control characters.
  const text = new XMLSerializer()
    .serializeToString(holder.firstChild!)
    .replace(/(?!\s)\p{Cc}|[\v\f]/gu, "\ufffd");
  download("plan.svg", text, "image/svg+xml");
}
