import { useEffect, useMemo, useRef, useState } from "preact/hooks";

import { stageColour } from "../colours";
import { bytes, plural, shorten } from "../format";
import type { Placement, PlanEstimate } from "../types";
import type { Block } from "./blocks";
import { addCut, bounds, canCut, range } from "./draft";
import { startDrag } from "./dragging";
import { Drawing, type Picture } from "./Drawing";
import { KindLegend, kindsIn } from "./kinds";
import { FRAME_HEAD, GAP, levelOf } from "./layout";
import { cheapest, lastAtMost } from "./numbers";
import type { Row } from "./rows";
import type { Targets } from "./targets";
import { usePanning } from "./usePanning";
import type { Editor } from "./usePlan";
import type { View } from "./useView";

/** Larger graphs draw only the rows in view. */
const ALWAYS_DRAWN = 100;
const ZOOM = 1.4;
const KEYS =
  "Up and down select a box, S splits after it, Enter opens it, Backspace closes the block " +
  "around it, plus and minus zoom, and 0 fits";

interface Props {
  editor: Editor;
  view: View;
  picture: Picture;
  estimate?: PlanEstimate;
  training: boolean;
  targets: Targets;
  onView: (positions: [number, number]) => void;
}

export function GraphView({ editor, view, picture, estimate, training, targets, onView }: Props) {
  const { draft, layout } = picture;
  const { rows, rowOf, levels } = layout;
  const panning = usePanning(layout, view.focus);
  const { ref, width, height, transform, boxWidth, pan, scale, fit } = panning;
  const [hovered, setHovered] = useState<number>();
  // The gap has moved away from the pointer.
  useEffect(() => setHovered(undefined), [transform, layout]);

  const positionOf = (row: number) => rows[row]?.start ?? draft.order.length;
  const onScreen = (position: number) => transform.applyY(levelOf(layout, position));
  const levelUnder = (event: MouseEvent) =>
    transform.invertY(event.clientY - ref.current!.getBoundingClientRect().top);
  const rowOfNode = (id?: string) => rowOf[draft.order.findIndex((node) => node.id === id)];
  const top = Math.min(rows.length - 1, lastAtMost(levels, transform.invertY(0)));
  const bottom = Math.min(rows.length, lastAtMost(levels, transform.invertY(height)) + 1);
  useEffect(() => onView([positionOf(top), positionOf(bottom)]), [top, bottom, layout]);

  const split = (position: number) => editor.commit(addCut(draft, position));
  const idsOf = (row: Row) => draft.order.slice(row.start, row.end).map(({ id }) => id);
  const pick = (row: Row, event: MouseEvent) => {
    // The first click of two may have opened a block, and moved another under the pointer.
    if (event.detail > 1 && row.fold) return;
    const rowIds = new Set(idsOf(row));
    const others = view.selected.filter((id) => !rowIds.has(id));
    if (event.shiftKey)
      view.select(others.length < view.selected.length ? others : [...others, ...rowIds]);
    else if (row.fold) view.open([row.fold], row);
    else view.select([...rowIds]);
  };
  const openPart = (row: Row, part: Block) =>
    view.open(row.form === "run" ? [part.scope] : [row.fold!, part.scope], part);

  // A drag, and a drawing that is kept, outlast the render that began them.
  const latest = useRef({ levelUnder, split, pick, openPart, view });
  latest.current = { levelUnder, split, pick, openPart, view };
  const grab = (start: PointerEvent, cut: number) => {
    const shown = new Set(rows.flatMap(({ end, parts }) => [end, ...parts.map((p) => p.end)]));
    const positions = range(draft, cut).filter((position) => shown.has(position));
    const offset = levelOf(layout, draft.cuts[cut]!) - levelUnder(start);
    const locate = (event: MouseEvent) => {
      const wanted = latest.current.levelUnder(event) + offset;
      return cheapest(positions, (position) => Math.abs(levelOf(layout, position) - wanted))!;
    };
    startDrag(start, { editor, cut, locate });
  };

  const [first, last] = rows.length <= ALWAYS_DRAWN ? [0, rows.length] : [top, bottom];
  const detailed = transform.k > 0.35;
  const selected = useMemo(() => new Set(view.selected), [view.selected]);
  const drawing = useMemo(
    () => (
      <Drawing
        {...{ ...picture, first, last, detailed, selected }}
        width={boxWidth}
        refused={view.refusal?.edge.map((id) => rowOfNode(id)!)}
        onPick={(row, event) => latest.current.pick(row, event)}
        onOpen={(row, part) => latest.current.openPart(row, part)}
        onClose={(frame) => latest.current.view.close(frame)}
        onSplit={editor.previewing ? undefined : (position) => latest.current.split(position)}
      />
    ),
    [picture, first, last, detailed, boxWidth, selected, view.refusal, editor.previewing],
  );
  const kinds = useMemo(() => kindsIn(draft.order), [draft.order]);

  const gapAt = (event: MouseEvent) => {
    if (editor.previewing) return undefined;
    const level = levelUnder(event);
    const row = lastAtMost(levels, level + GAP / 2);
    const x = transform.invertX(event.clientX - ref.current!.getBoundingClientRect().left);
    const beside = x < layout.margin || x > layout.margin + boxWidth;
    const inGap = !beside && Math.abs(level - levels[row]!) < GAP / 2;
    return inGap && canCut(draft, positionOf(row)) ? positionOf(row) : undefined;
  };

  const at = useMemo(() => rowOfNode(view.selected.at(-1)), [view.selected, layout]);
  const current = rows[at ?? -1];
  const onKey = (event: KeyboardEvent) => {
    const goTo = (row?: Row) => {
      if (!row) return;
      view.select(event.shiftKey ? [...new Set([...view.selected, ...idsOf(row)])] : idsOf(row));
      view.show(row.start);
    };
    const open = ({ fold, start, end }: Row) => {
      if (!fold) return;
      view.open([fold], { start, end });
      view.select([draft.order[start]!.id]);
    };
    const around = current && view.around(current.start).at(-1);
    const act = {
      ArrowDown: () => goTo(rows[at === undefined ? top : at + 1]),
      ArrowUp: () => goTo(rows[at === undefined ? top : at - 1]),
      Home: () => goTo(rows[0]),
      End: () => goTo(rows.at(-1)),
      ArrowLeft: () => pan(120, 0),
      ArrowRight: () => pan(-120, 0),
      Enter: () => current && open(current),
      Backspace: () => around && view.close(around),
      Escape: () => view.select([]),
      s: () => current && split(current.end),
      "+": () => scale(ZOOM),
      "-": () => scale(1 / ZOOM),
      "0": fit,
    }[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!act || event.target !== ref.current || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
  };

  // The open blocks whose names have scrolled away.
  const edge = transform.invertY(0);
  const passed = layout.frames.filter(
    (frame) => frame.top + FRAME_HEAD / 2 < edge && frame.bottom > edge + 2 * FRAME_HEAD,
  );
  const placeName = ({ target, custom }: Placement) =>
    custom?.name ?? targets.builtin.find(({ name }) => name === target)?.label ?? target;
  const bands = draft.targets.map((placement, stage) => {
    const [start, end] = bounds(draft, stage).map(onScreen);
    const from = stage ? Math.max(0, start!) : 0;
    const to = stage < draft.cuts.length ? Math.min(height, end!) : height;
    return (
      to > from && (
        <div
          class="band"
          style={{ top: `${from}px`, height: `${to - from}px`, "--stage": stageColour(stage) }}
          data-stage={`Stage ${stage + 1}`}
          data-target={placeName(placement)}
        />
      )
    );
  });

  return (
    <>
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
        <div aria-hidden="true">{bands}</div>
        <svg
          width={width}
          height={height}
          aria-hidden="true"
          style={{ cursor: hovered === undefined ? undefined : "copy" }}
          onPointerMove={(event) => setHovered(event.buttons ? undefined : gapAt(event))}
          onPointerLeave={() => setHovered(undefined)}
          onClick={(event) => {
            const position = gapAt(event);
            if (position === undefined) view.select([]);
            // The first click of two may have opened a block, and moved a gap under the pointer.
            else if (event.detail < 2) split(position);
            setHovered(undefined);
          }}
        >
          <g transform={transform.toString()}>{drawing}</g>
          {hovered !== undefined && (
            <line class="ghost" x2={width} y1={onScreen(hovered)} y2={onScreen(hovered)} />
          )}
        </svg>
        {draft.cuts.map((position, cut) => {
          const crossing = estimate?.splits[cut];
          return (
            <div
              class="split"
              style={{ top: `${onScreen(position)}px` }}
              onPointerDown={(event) => grab(event, cut)}
              onClick={() =>
                document.querySelectorAll<HTMLElement>(".ribbon .handle")[cut]?.focus()
              }
            >
              <span>
                <b>⇕ Split {cut + 1}</b> after {shorten(view.nameAt(position), 36)}
                {crossing && (
                  <small class="estimated">
                    {" · "}
                    {plural(crossing.tensors.length, "tensor")}, {bytes(crossing.bytes)}
                    {draft.transfers[cut] && !training && ` as ${draft.transfers[cut]}`}
                  </small>
                )}
              </span>
            </div>
          );
        })}
        {passed.length > 0 && (
          <div class="passed row">
            {passed.map((frame) => (
              <button
                class="quiet"
                tabIndex={-1}
                disabled={frame.held}
                title={frame.held ? "A split keeps it open" : "Close it"}
                onClick={() => view.close(frame)}
              >
                {shorten(frame.label, 24)}
              </button>
            ))}
          </div>
        )}
        <p class="visually-hidden" aria-live="polite">
          {current &&
            [current.label, current.note, current.fold && "closed"].filter(Boolean).join(", ")}
        </p>
      </div>
      <div class="graph-foot row">
        <KindLegend kinds={kinds} />
        <button class="quiet" aria-label="Zoom out" data-repeats onClick={() => scale(1 / ZOOM)}>
          −
        </button>
        <button class="quiet" aria-label="Zoom in" data-repeats onClick={() => scale(ZOOM)}>
          +
        </button>
        <button class="quiet" onClick={fit}>
          Fit
        </button>
      </div>
    </>
  );
}
