import { useEffect, useMemo, useRef, useState } from "preact/hooks";

import { stageColour } from "../colours";
import { bytes, plural } from "../format";
import type { PlanEstimate } from "../types";
import type { Row } from "./blocks";
import { addCut, bounds, canCut } from "./draft";
import { startDrag } from "./dragging";
import { Drawing, type Picture } from "./Drawing";
import { NODE_HEIGHT, ROW } from "./layout";
import { usePanning } from "./usePanning";
import type { Editor } from "./usePlan";
import type { View } from "./useView";

/** Larger graphs draw only the rows in view. */
const ALWAYS_DRAWN = 200;
const KEYS =
  "Up and down select a node, S splits after it, Enter opens a block, plus and minus zoom";

interface Props {
  editor: Editor;
  view: View;
  picture: Picture;
  crossing: number[];
  estimate?: PlanEstimate;
  training: boolean;
  onView: (positions: [number, number]) => void;
}

export function GraphView(props: Props) {
  const { editor, view, picture, crossing, estimate, training, onView } = props;
  const { draft, layout } = picture;
  const { rows, rowOf } = layout;
  const { ref, width, height, transform, pan, scale } = usePanning(layout, view.focus);
  const [hovered, setHovered] = useState<number>();
  // The gap has moved away from the pointer.
  useEffect(() => setHovered(undefined), [transform, layout]);

  const rowAt = (y: number) => Math.max(0, Math.min(rows.length, transform.invertY(y) / ROW));
  const positionOf = (row: number) => rows[Math.round(row)]?.start ?? draft.order.length;
  const levelOf = (position: number) => transform.applyY(rowOf[position]! * ROW);
  const rowUnder = (event: MouseEvent) =>
    rowAt(event.clientY - ref.current!.getBoundingClientRect().top);
  const rowOfNode = (id?: string) => rowOf[draft.order.findIndex((node) => node.id === id)];
  const [top, bottom] = [Math.floor(rowAt(0)), Math.ceil(rowAt(height))];
  useEffect(() => onView([positionOf(top), positionOf(bottom)]), [top, bottom, layout]);

  // The graph may scroll during a drag, which outlasts the render that began it.
  const latest = useRef({ positionOf, rowUnder });
  latest.current = { positionOf, rowUnder };
  const grab = (start: PointerEvent, cut: number) => {
    // In rows, since a collapsed block is one row of many positions.
    const offset = rowOf[draft.cuts[cut]!]! - rowUnder(start);
    const locate = (event: MouseEvent) =>
      latest.current.positionOf(Math.max(0, latest.current.rowUnder(event) + offset));
    startDrag(start, { editor, cut, crossing, locate, reach: 0 });
  };

  const idsOf = (row: Row) => draft.order.slice(row.start, row.end).map(({ id }) => id);
  const pick = (row: Row, event: MouseEvent) => {
    const rowIds = idsOf(row);
    const others = view.selected.filter((id) => !rowIds.includes(id));
    if (event.shiftKey)
      view.select(others.length < view.selected.length ? others : [...others, ...rowIds]);
    else if (row.block) view.expand([row.block]);
    else view.select(rowIds);
  };
  const [first, last] = rows.length <= ALWAYS_DRAWN ? [0, rows.length] : [top, bottom];
  const detailed = transform.k > 0.35;
  const drawing = useMemo(
    () => (
      <Drawing
        {...{ ...picture, first, last, detailed }}
        selected={new Set(view.selected)}
        refused={view.refusal?.edge.map((id) => rowOfNode(id)!)}
        onPick={pick}
      />
    ),
    [picture, first, last, detailed, view.selected, view.refusal],
  );

  const gapAt = (event: MouseEvent) => {
    if (editor.previewing) return undefined;
    const row = rowUnder(event);
    const x = transform.invertX(event.clientX - ref.current!.getBoundingClientRect().left);
    const inGap = Math.abs(row - Math.round(row)) * ROW < (ROW - NODE_HEIGHT) / 2;
    return inGap && x > 0 && x < layout.width && canCut(draft, positionOf(row))
      ? positionOf(row)
      : undefined;
  };

  const onKey = (event: KeyboardEvent) => {
    const at = rowOfNode(view.selected.at(-1));
    const step = (by: number) => {
      const row = rows[at === undefined ? top : at + by];
      if (!row) return;
      view.select(event.shiftKey ? [...new Set([...view.selected, ...idsOf(row)])] : idsOf(row));
      view.show(row.start);
    };
    const row = rows[at ?? -1];
    const act = {
      ArrowDown: () => step(1),
      ArrowUp: () => step(-1),
      ArrowLeft: () => pan(120, 0),
      ArrowRight: () => pan(-120, 0),
      Enter: () => row?.block && view.expand([row.block]),
      Escape: () => view.select([]),
      s: () => row && editor.commit(addCut(draft, row.end)),
      "+": () => scale(1.4),
      "-": () => scale(1 / 1.4),
    }[event.key];
    if (!act || event.target !== ref.current || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
  };

  return (
    <div
      class="graph"
      ref={ref}
      role="application"
      tabIndex={0}
      aria-label={`The graph, of ${plural(draft.order.length, "node")}. ${KEYS}`}
      onKeyDown={onKey}
      onWheel={(event) => {
        event.preventDefault();
        if (!event.ctrlKey) pan(-event.deltaX, -event.deltaY);
      }}
    >
      <svg
        width={width}
        height={height}
        aria-hidden="true"
        style={{ cursor: hovered === undefined ? undefined : "copy" }}
        onPointerMove={(event) => setHovered(gapAt(event))}
        onPointerLeave={() => setHovered(undefined)}
        onClick={(event) => {
          const position = gapAt(event);
          if (position === undefined) view.select([]);
          // The first click of two may have opened a block, and moved a gap under the pointer.
          else if (event.detail < 2) editor.commit(addCut(draft, position));
          setHovered(undefined);
        }}
      >
        {draft.targets.map((_, stage) => {
          const [start, end] = bounds(draft, stage).map(levelOf);
          const from = stage ? Math.max(0, start!) : 0;
          const to = stage < draft.cuts.length ? Math.min(height, end!) : height;
          const size = Math.max(0, to - from);
          return (
            <rect y={from} width={width} height={size} fill={stageColour(stage)} opacity={0.08} />
          );
        })}
        <g transform={transform.toString()}>{drawing}</g>
        {hovered !== undefined && (
          <line class="ghost" x2={width} y1={levelOf(hovered)} y2={levelOf(hovered)} />
        )}
      </svg>
      {draft.cuts.map((position, cut) => {
        const split = estimate?.splits[cut];
        return (
          <div
            class="split"
            style={{ top: `${levelOf(position)}px` }}
            onPointerDown={(event) => grab(event, cut)}
            onClick={() => document.querySelectorAll<HTMLElement>("[role=slider]")[cut]?.focus()}
          >
            <span>
              <b>⇕ Split {cut + 1}</b>{" "}
              {split && (
                <small class="estimated">
                  {plural(split.tensors.length, "tensor")}, {bytes(split.bytes)}
                  {draft.transfers[cut] && !training && ` as ${draft.transfers[cut]}`}
                </small>
              )}
            </span>
          </div>
        );
      })}
      <div class="zoom">
        <button aria-label="Zoom in" data-repeats onClick={() => scale(1.4)}>
          +
        </button>
        <button aria-label="Zoom out" data-repeats onClick={() => scale(1 / 1.4)}>
          −
        </button>
      </div>
    </div>
  );
}
