import { useMemo } from "preact/hooks";

import { stageColour } from "../colours";
import { type Block, numberOf, pathOf } from "./blocks";
import { canCut, stageAt } from "./draft";
import type { Handlers, Picture } from "./Drawing";
import { fitted, widthOf } from "./fitting";
import { Glyph, kindOf, kindsIn } from "./kinds";
import { HEIGHTS, SPINE } from "./layout";
import { type Kind, namedShape } from "./outline";
import type { Row } from "./rows";

const TEXT = 34;
const BAR = 72;
const MOST_PARTS_IN_A_BLOCK = 12;
const [NARROWEST_PART, NUMBERED_PART, NAMED_PART] = [9, 34, 96];
const UNREMARKABLE: Kind[] = ["input", "arithmetic", "layout", "shape", "other"];

interface Props extends Picture, Handlers {
  index: number;
  width: number;
  /** From far away, text is only noise. */
  detailed: boolean;
  selected?: Set<string>;
}

/** One row: what it is on the left, then its parts, what it gives, and what it costs. */
export function Box(props: Props) {
  const { draft, layout, blocked, selected, detailed, onPick, index } = props;
  const row = layout.rows[index]!;
  // A box may hold thousands of nodes, and is drawn again at every step of a drag.
  const { nodes, kinds, conflict, stateful } = useMemo(() => {
    const nodes = draft.order.slice(row.start, row.end);
    return {
      nodes,
      kinds: kindsIn(nodes).filter((kind) => !UNREMARKABLE.includes(kind)),
      conflict: nodes.some((node) => node.receptive_field?.conflict),
      stateful: nodes.some((node) => node.holds),
    };
  }, [row]);
  const marks = {
    selected: !!selected?.size && nodes.some(({ id }) => selected.has(id)),
    blocked: blocked.size > 0 && nodes.some(({ id }) => blocked.has(id)),
    conflict,
    stateful,
    [row.form]: true,
  };
  const label = (marks.blocked ? "⚠ " : marks.conflict ? "≠ " : "") + row.label;
  const node = row.fold ? undefined : nodes[0]!;
  const name = node?.id ?? (typeof row.fold === "object" ? row.fold.name : row.label);
  const height = HEIGHTS[row.form];
  const isMinor = row.form === "minor";
  const minorText = isMinor ? fitted(label, props.width / 2, "detail", node ? "end" : "start") : "";
  const width = isMinor ? TEXT + widthOf(minorText, "detail") + 12 : props.width;
  const middle = Math.min(height, HEIGHTS.block) / 2;
  const classes = new Set(["node", ...Object.keys(marks).filter((mark) => marks[mark])]);
  return (
    <g
      class={[...classes].join(" ")}
      data-node-id={node?.id}
      data-block={node ? undefined : name}
      data-kind={node && kindOf(node)}
      transform={`translate(0 ${layout.tops[index]})`}
      onClick={(event) => (event.stopPropagation(), onPick?.(row, event))}
    >
      <title>{marks.stateful ? `${name}, which holds state` : name}</title>
      <rect class="box" width={width} height={height} rx={isMinor ? height / 2 : 8} />
      {node ? (
        <Glyph kind={kindOf(node)} x={SPINE} y={middle} />
      ) : (
        <path class="chevron" d={`M${SPINE - 2} ${middle - 4}l4 4l-4 4`} />
      )}
      {marks.stateful && (
        <g class="state-mark" transform={`translate(${width} ${middle})`}>
          <circle r={7} />
          <path d="M3.2 -1.6A3.6 3.6 0 1 0 3.2 1.6M3.6 -4.4V-1.2H0.6" />
        </g>
      )}
      {detailed && isMinor && (
        <text x={TEXT} y={middle + 4}>
          {minorText}
        </text>
      )}
      {detailed && !isMinor && <Contents {...props} {...{ row, label, middle, kinds }} />}
    </g>
  );
}

function Contents(props: Props & { row: Row; label: string; middle: number; kinds: Kind[] }) {
  const { draft, costs, index, width, row, middle } = props;
  const last = draft.order[row.end - 1]!;
  // Every row's bar is in one column, which leaves room for the longest figure.
  const barAt = width - widthOf(costs.longest, "detail") - 26 - BAR;
  const output = last.outputs[0] ? namedShape(last.outputs[0], last.dimensions) : "";
  const shape = fitted(output, 0.36 * width, "detail");
  const shapeAt = barAt - 24 - widthOf(shape, "detail");

  const room = shapeAt - TEXT - 20;
  const note = fitted(
    row.note,
    Math.max(room / 4, room - widthOf(props.label, "name")),
    "detail",
    "start",
  );
  const label = fitted(props.label, room - widthOf(note, "detail"), "name");
  const textEnd = TEXT + widthOf(label, "name") + 8 + widthOf(note, "detail");
  const partsAt = Math.max(textEnd + 14, width / 4);
  const covered = row.parts.reduce((sum, { start, end }) => sum + end - start, 0);
  const showsParts =
    row.form === "block" &&
    (row.parts.length > 1 || covered === row.end - row.start) &&
    row.parts.length <= MOST_PARTS_IN_A_BLOCK &&
    2 * covered > row.end - row.start &&
    shapeAt - partsAt > 2 * NARROWEST_PART * row.parts.length;
  const widestPart = areNumbered(row.parts) ? NUMBERED_PART : NAMED_PART;
  const partsRoom = Math.min(shapeAt - partsAt, widestPart * row.parts.length);
  const kinds = row.fold && !showsParts ? props.kinds : [];
  const value = costs.values[index]!;
  return (
    <>
      <text x={TEXT} y={middle + 4}>
        <tspan class="name">{label}</tspan>
        <tspan dx={8}>{note}</tspan>
      </text>
      {kinds.map(
        (kind, at) =>
          partsAt + 19 * (at + 1) < shapeAt && (
            <Glyph kind={kind} x={partsAt + 7 + 19 * at} y={middle} />
          ),
      )}
      {showsParts && <Parts {...props} x={partsAt} y={middle - 10} room={partsRoom} />}
      {row.form === "run" && <Parts {...props} x={TEXT} y={31} room={width - TEXT - 12} />}
      <text class="shape" x={barAt - 14} y={middle + 4} text-anchor="end">
        {shape}
      </text>
      {value > 0 && (
        <>
          <rect class="trough" x={barAt} y={middle - 3} width={BAR} height={6} rx={3} />
          <rect
            class="cost"
            x={barAt}
            y={middle - 3}
            width={Math.max(2, (BAR * value) / costs.most)}
            height={6}
            rx={3}
            fill={stageColour(stageAt(draft, row.start))}
          />
          <text x={width - 12} y={middle + 4} text-anchor="end">
            {costs.show(value)}
          </text>
        </>
      )}
    </>
  );
}

const areNumbered = (parts: Block[]) => parts.every(({ scope }) => /\d/.test(scope.label));

/** The blocks within a closed box. As in the graph itself, a box opens and a gap splits. */
function Parts(props: Props & { row: Row; x: number; y: number; room: number }) {
  const { draft, row, x, y, room, onOpen, onSplit } = props;
  const pitch = room / row.parts.length;
  if (pitch < NARROWEST_PART) return <path class="many-parts" d={`M${x} ${y + 10}h${room}`} />;
  const gap = Math.min(10, pitch / 4);
  const width = (room + gap) / row.parts.length - gap;
  const isTight = row.parts.some(({ scope }) => widthOf(scope.label, "detail") > width - 6);
  const isNumbered = isTight && areNumbered(row.parts);
  const labelOf = ({ scope }: Block) =>
    fitted(isNumbered ? numberOf(scope) : scope.label, width - 2, "detail", "start");
  const act = (work: () => void) => (event: MouseEvent) => {
    if (event.shiftKey) return;
    event.stopPropagation();
    if (event.detail < 2) work();
  };
  return (
    <g transform={`translate(${x} ${y})`}>
      {row.parts.map((part, at) => (
        <g
          class="part"
          data-part={part.scope.name}
          transform={`translate(${at * (width + gap)})`}
          onClick={act(() => onOpen?.(row, part))}
        >
          <title>{part.scope.name}</title>
          <rect width={width} height={20} rx={4} fill={stageColour(stageAt(draft, part.start))} />
          <text x={width / 2} y={14} text-anchor="middle">
            {labelOf(part)}
          </text>
        </g>
      ))}
      {row.parts.map(
        ({ end, scope }, at) =>
          onSplit &&
          end < row.end &&
          canCut(draft, end) && (
            <g
              class="seam"
              data-seam={scope.name}
              transform={`translate(${(at + 1) * (width + gap) - gap / 2})`}
              onClick={act(() => onSplit(end))}
            >
              <title>Split after {pathOf(scope)}</title>
              <rect x={-gap / 2 - 2} y={-5} width={gap + 4} height={30} />
              <path d="M0 -5v30" />
            </g>
          ),
      )}
    </g>
  );
}
