import { useMemo, useState } from "preact/hooks";

import { stageColour } from "../colours";
import { bytes, shorten } from "../format";
import { useSize } from "../hooks";
import { addCut, bounds, canCut, crossingBytes, moveCut, range, removeCut } from "./draft";
import { startDrag } from "./dragging";
import { cheapest, clamp } from "./numbers";
import { largest, type Overlay } from "./overlays";
import { ribbonAxis, type Segment } from "./ribbonAxis";
import { RibbonNames } from "./RibbonNames";
import type { Editor } from "./usePlan";
import type { View } from "./useView";

const HEIGHT = 76;
const [ONE_LINE, TWO_LINES] = [22, 34];
const SNAP_PIXELS = 9;
const STEPS: Record<string, number> = {
  ...{ ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 },
  ...{ PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity },
};

interface Props {
  editor: Editor;
  view: View;
  overlay: Overlay;
  /** The positions that the graph shows. */
  inView: [number, number];
}

export function Ribbon({ editor, view, overlay, inView }: Props) {
  const { draft } = editor;
  const { order } = draft;
  const { ref, width } = useSize<HTMLDivElement>();
  const [hovered, setHovered] = useState<number>();
  const crossing = useMemo(() => crossingBytes(order), [order]);
  const { segments, finest, xs } = useMemo(
    () => ribbonAxis(order, view.blocks, width),
    [order, width],
  );
  const named = segments.length < finest.length ? TWO_LINES : ONE_LINE;
  const floor = HEIGHT - named;

  // A split stops where something that is in sight ends, here or in the graph.
  const stops = useMemo(
    () => new Set([...finest, ...view.layout.rows].map(({ end }) => end)),
    [finest, view.layout],
  );
  const pointerX = (event: MouseEvent) => event.clientX - ref.current!.getBoundingClientRect().left;
  /** Of the stops near `x`, a block's end, and then the narrowest. Else the nearest. */
  const snap = (positions: number[], x: number, freely: boolean) => {
    const distance = (position: number) => Math.abs(xs[position]! - x);
    if (freely) return cheapest(positions, distance);
    const offered = positions.filter((position) => stops.has(position));
    const near = offered.filter((position) => distance(position) <= SNAP_PIXELS);
    const ends = near.filter((position) => view.endingAt(position));
    // The distance, as a fraction of a byte, settles ties.
    const narrowness = (position: number) => crossing[position]! + distance(position) / 100;
    return cheapest(ends.length ? ends : near, narrowness) ?? cheapest(offered, distance);
  };
  const placeFor = (event: MouseEvent) => {
    if (editor.previewing) return undefined;
    const name = (event.target as Element).closest<SVGElement>(".block-name");
    const end = Number(name?.dataset.end);
    if (name && !event.altKey) return canCut(draft, end) ? end : undefined;
    const free = [...(event.altKey ? order.keys() : stops)].filter((at) => canCut(draft, at));
    return snap(free, pointerX(event), event.altKey);
  };
  const grab = (start: PointerEvent, cut: number) => {
    const positions = range(draft, cut);
    const offset = xs[draft.cuts[cut]!]! - pointerX(start);
    const locate = (event: MouseEvent) => snap(positions, pointerX(event) + offset, event.altKey)!;
    view.show(draft.cuts[cut]!);
    startDrag(start, { editor, cut, locate, onMove: view.show });
  };

  const bars = useMemo(() => barsPath(finest, overlay, xs, floor), [overlay, xs]);
  const line = useMemo(() => linePoints(crossing, xs, floor), [crossing, xs]);
  const names = useMemo(
    () => <RibbonNames segments={segments} xs={xs} top={floor} height={named} />,
    [xs],
  );
  const closed = useMemo(
    () => [...draft.closed].map((at) => `M${xs[at - 1]} 1.5H${xs[at + 1]}`).join(""),
    [draft.closed, xs],
  );

  const onKey = (event: KeyboardEvent, cut: number) => {
    if (editor.previewing) return;
    if (event.key === "Delete" || event.key === "Backspace") {
      // The next handle takes this one's place, and a held key would remove them all.
      if (!event.repeat) editor.commit(removeCut(draft, cut));
    } else if (event.key in STEPS) {
      const positions = range(draft, cut).filter((at) => event.shiftKey || stops.has(at));
      const at = positions.indexOf(draft.cuts[cut]!) + STEPS[event.key]!;
      const position = positions[clamp(at, 0, positions.length - 1)]!;
      editor.commit(moveCut(draft, cut, position));
      view.show(position);
    } else return;
    event.preventDefault();
  };

  return (
    <section class="ribbon" aria-label="The whole model">
      <div class="legend muted">
        <span class="grow">
          {hovered === undefined
            ? !editor.previewing &&
              "Click to add a split. Drag its handle, or use the arrow keys; Delete removes it."
            : `Split after ${shorten(view.nameAt(hovered), 60)}: ${bytes(crossing[hovered]!)} would cross`}
        </span>
        {closed && <span>Rule: nodes that share state</span>}
        <span>Bars: {overlay.label}</span>
        <span>Line: bytes that would cross</span>
      </div>
      <div class="track" ref={ref}>
        <svg
          width={width}
          height={HEIGHT}
          aria-hidden="true"
          onPointerMove={(event) => event.buttons || setHovered(placeFor(event))}
          onPointerLeave={() => setHovered(undefined)}
          onClick={(event) => {
            const position = placeFor(event);
            if (position === undefined || event.detail > 1) return;
            editor.commit(addCut(draft, position));
            setHovered(undefined);
            view.show(position);
          }}
        >
          <clipPath id="ribbon-bars">
            <path d={bars} />
          </clipPath>
          {draft.targets.map((_, stage) => {
            const [start, end] = bounds(draft, stage).map((position) => xs[position]!);
            const band = { x: start, width: end! - start!, height: floor };
            return (
              <g fill={stageColour(stage)}>
                <rect {...band} opacity={0.08} />
                <rect {...band} class="bars" clip-path="url(#ribbon-bars)" />
              </g>
            );
          })}
          <path class="closed" d={closed} />
          <polyline class="crossing" points={line} />
          {names}
          {hovered !== undefined && (
            <line class="ghost" x1={xs[hovered]} x2={xs[hovered]} y2={HEIGHT} />
          )}
        </svg>
        {inView[1] - inView[0] < order.length && (
          <div
            class="in-view"
            style={{ left: `${xs[inView[0]]}px`, width: `${xs[inView[1]]! - xs[inView[0]]!}px` }}
          />
        )}
        {draft.cuts.map((position, cut) => (
          <div
            class="handle"
            role="slider"
            tabIndex={0}
            style={{ left: `${xs[position]}px` }}
            title={`Split ${cut + 1}, after ${view.nameAt(position)}`}
            aria-label={`Split ${cut + 1}`}
            aria-readonly={editor.previewing}
            aria-valuemin={1}
            aria-valuemax={order.length - 1}
            aria-valuenow={position}
            aria-valuetext={`after ${order[position - 1]!.id}`}
            onKeyDown={(event) => onKey(event, cut)}
            onPointerDown={(event) => grab(event, cut)}
          />
        ))}
      </div>
    </section>
  );
}

/** Where several segments fall on one pixel, it shows the largest. */
function barsPath(segments: Segment[], overlay: Overlay, xs: number[], floor: number): string {
  const bars: { left: number; right: number; value: number }[] = [];
  for (const { start, end } of segments) {
    const [last, value] = [bars.at(-1), overlay.over({ start, end })];
    if (last && xs[end]! - last.left < 2)
      Object.assign(last, { right: xs[end], value: Math.max(last.value, value) });
    else bars.push({ left: xs[start]!, right: xs[end]!, value });
  }
  const most = largest(bars.map(({ value }) => value)) || 1;
  const paths = bars.map(({ left, right, value }) => {
    const gap = right - left > 4 ? 1 : 0;
    const top = floor - Math.max(1.5, (value / most) * (floor - 6));
    return `M${(left + gap).toFixed(1)} ${floor}V${top.toFixed(1)}H${(right - gap).toFixed(1)}V${floor}z`;
  });
  return paths.join("");
}

/** Where several positions fall on one pixel, it shows the narrowest. */
function linePoints(crossing: number[], xs: number[], floor: number): string {
  const narrowest = new Map<number, number>();
  crossing.forEach((size, at) => {
    const x = Math.round(xs[at]!);
    narrowest.set(x, Math.min(size, narrowest.get(x) ?? size));
  });
  const most = largest(crossing) || 1;
  return [...narrowest]
    .map(([x, size]) => `${x},${(floor - 2 - (size / most) * (floor - 6)).toFixed(1)}`)
    .join(" ");
}
