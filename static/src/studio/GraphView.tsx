import { select } from "d3-selection";
import { type D3ZoomEvent, zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";

import { stageColour } from "../colours";
import { bytes, count, plural, shape, shorten } from "../format";
import { useSize } from "../hooks";
import type { Estimate, GraphNode } from "../types";
import { addCut, bounds, canCut, stageAt } from "./draft";
import { startDrag } from "./dragging";
import { layOut, NODE_HEIGHT, NODE_WIDTH, ROW, rowTop } from "./layout";
import type { Editor } from "./usePlan";

/** Larger graphs draw only the rows in view. */
const ALWAYS_DRAWN = 200;

interface Props {
  editor: Editor;
  crossing: number[];
  estimate?: Estimate;
  blocked: Set<string>;
  selected?: string;
  /** A position to bring into view. A new object moves the view even to the same one. */
  focus?: { position: number };
  onSelect: (id?: string) => void;
  onView: (rows: [number, number]) => void;
}

export function GraphView(props: Props) {
  const { editor, crossing, estimate, focus, onSelect, onView } = props;
  const { draft } = editor;
  const { order } = draft;
  const { ref, width, height } = useSize<HTMLDivElement>();
  const layout = useMemo(() => layOut(order), [order]);
  const [view, setView] = useState(zoomIdentity);
  const zooming = useMemo(
    () =>
      zoom<HTMLDivElement, unknown>()
        .scaleExtent([0.1, 2])
        .filter((event: MouseEvent) => {
          const onControl = (event.target as Element).closest(".split, button");
          return event.type === "wheel" ? event.ctrlKey : !event.button && !onControl;
        })
        .on("zoom", (event: D3ZoomEvent<HTMLDivElement, unknown>) => setView(event.transform)),
    [],
  );
  const surface = () => select<HTMLDivElement, unknown>(ref.current!);
  const pan = (x: number, y: number) => zooming.translateBy(surface(), x / view.k, y / view.k);

  useLayoutEffect(() => {
    if (!width) return;
    const scale = Math.max(0.65, Math.min(1, (width - 300) / layout.width));
    const left = Math.max(24, (width - layout.width * scale) / 2 - 80);
    surface().call(zooming).on("dblclick.zoom", null);
    zooming.transform(surface(), zoomIdentity.translate(left, 12).scale(scale));
    document.body.dataset.graphReady = "true";
  }, [width > 0]);
  useEffect(() => {
    const margin = [400, 120] as const;
    zooming.translateExtent([
      [-margin[0] - width, -height],
      [layout.width + margin[0] + width, order.length * ROW + margin[1] + height],
    ]);
  }, [layout, width, height]);
  useEffect(() => {
    if (!focus) return;
    const now = zoomTransform(ref.current!);
    const y = now.applyY(focus.position * ROW);
    const x = now.applyX(layout.xs[Math.floor(focus.position)]!);
    const sideways = x < 0 || x > width - NODE_WIDTH * now.k ? width / 3 - x : 0;
    if (sideways || y < ROW || y > height - ROW) pan(sideways, height / 2 - y);
  }, [focus]);

  const rowAt = (y: number) => Math.max(0, Math.min(order.length, view.invertY(y) / ROW));
  const [top, bottom] = [rowAt(0), rowAt(height)];
  useEffect(() => onView([top, bottom]), [top, bottom]);
  const whole = order.length <= ALWAYS_DRAWN;
  const first = whole ? 0 : Math.floor(top);
  const last = whole ? order.length : Math.ceil(bottom);
  const detailed = view.k > 0.35;
  const locate = (event: MouseEvent) =>
    rowAt(event.clientY - ref.current!.getBoundingClientRect().top);

  const drawing = useMemo(
    () => (
      <>
        {layout.edges
          .filter((edge) => edge.to >= first && edge.from < last)
          .map((edge) => {
            const cut =
              order[edge.from]!.op !== "Input" &&
              stageAt(draft, edge.from) !== stageAt(draft, edge.to);
            return (
              <path
                key={`${edge.from} ${edge.to}`}
                class={cut ? "edge cut" : "edge"}
                d={edge.path}
              />
            );
          })}
        {order.slice(first, last).map((node, offset) => (
          <NodeBox
            key={node.id}
            node={node}
            x={layout.xs[first + offset]!}
            y={rowTop(first + offset)}
            colour={stageColour(stageAt(draft, first + offset))}
            detailed={detailed}
            selected={node.id === props.selected}
            blocked={props.blocked.has(node.id)}
            onSelect={onSelect}
          />
        ))}
      </>
    ),
    [layout, draft, first, last, detailed, props.selected, props.blocked],
  );

  const [hovered, setHovered] = useState<number>();
  const gapAt = (event: MouseEvent) => {
    const row = locate(event);
    const x = view.invertX(event.clientX - ref.current!.getBoundingClientRect().left);
    const inGap = Math.abs(row - Math.round(row)) * ROW < (ROW - NODE_HEIGHT) / 2;
    const onGraph = x > 0 && x < layout.width;
    return inGap && onGraph && canCut(draft, Math.round(row)) ? Math.round(row) : undefined;
  };

  return (
    <div
      class="graph"
      ref={ref}
      onWheel={(event) => {
        event.preventDefault();
        if (!event.ctrlKey) pan(-event.deltaX, -event.deltaY);
      }}
    >
      <svg
        width={width}
        height={height}
        role="img"
        aria-label={`The graph, of ${plural(order.length, "node")}`}
        style={{ cursor: hovered === undefined ? undefined : "copy" }}
        onPointerMove={(event) => setHovered(gapAt(event))}
        onPointerLeave={() => setHovered(undefined)}
        onClick={(event) => {
          const position = gapAt(event);
          if (position === undefined) onSelect(undefined);
          else editor.commit(addCut(draft, position));
          setHovered(undefined);
        }}
      >
        {draft.targets.map((_, stage) => {
          const [start, end] = bounds(draft, stage).map((row) => view.applyY(row * ROW));
          const from = stage ? Math.max(0, start!) : 0;
          const to = stage < draft.cuts.length ? Math.min(height, end!) : height;
          const size = Math.max(0, to - from);
          return (
            <rect y={from} width={width} height={size} fill={stageColour(stage)} opacity={0.07} />
          );
        })}
        <g transform={view.toString()}>{drawing}</g>
        {hovered !== undefined && (
          <line
            class="ghost"
            x2={width}
            y1={view.applyY(hovered * ROW)}
            y2={view.applyY(hovered * ROW)}
          />
        )}
      </svg>
      {draft.cuts.map((position, cut) => {
        const split = estimate?.splits[cut];
        return (
          <div
            class="split"
            style={{ top: `${view.applyY(position * ROW)}px` }}
            onPointerDown={(event) => startDrag(event, { editor, cut, crossing, locate, reach: 0 })}
            onClick={() => document.querySelectorAll<HTMLElement>("[role=slider]")[cut]?.focus()}
          >
            <span>
              <b>⇕ Split {cut + 1}</b> {split && `${plural(split.tensors.length, "tensor")}, `}
              {bytes(crossing[position]!)}
            </span>
          </div>
        );
      })}
      <div class="zoom">
        <button aria-label="Zoom in" onClick={() => zooming.scaleBy(surface(), 1.4)}>
          +
        </button>
        <button aria-label="Zoom out" onClick={() => zooming.scaleBy(surface(), 1 / 1.4)}>
          −
        </button>
      </div>
    </div>
  );
}

interface BoxProps {
  node: GraphNode;
  x: number;
  y: number;
  colour: string;
  detailed: boolean;
  selected: boolean;
  blocked: boolean;
  onSelect: (id: string) => void;
}

function NodeBox({ node, x, y, colour, detailed, selected, blocked, onSelect }: BoxProps) {
  const size = node.outputs[0] ? shorten(shape(node.outputs[0].shape).replaceAll(" ", ""), 17) : "";
  const cost = node.params ? `${count(node.params)} params` : "";
  return (
    <g
      class={`node ${selected ? "selected" : ""} ${blocked ? "blocked" : ""}`}
      data-node-id={node.id}
      transform={`translate(${x} ${y})`}
      onClick={(event) => (event.stopPropagation(), onSelect(node.id))}
    >
      <rect width={NODE_WIDTH} height={NODE_HEIGHT} rx={6} stroke={colour} />
      {detailed && (
        <>
          <text x={9} y={16} class="name">
            {(blocked ? "⚠ " : "") + shorten(node.id, cost ? 18 : 28)}
          </text>
          <text x={NODE_WIDTH - 8} y={16} text-anchor="end">
            {cost}
          </text>
          <text x={9} y={31}>
            {node.op.slice(0, 35 - size.length)}
          </text>
          <text x={NODE_WIDTH - 8} y={31} text-anchor="end">
            {size}
          </text>
        </>
      )}
    </g>
  );
}
