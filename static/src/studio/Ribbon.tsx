import { useMemo, useState } from "preact/hooks";

import { stageColour } from "../colours";
import { bytes, shorten } from "../format";
import { useSize } from "../hooks";
import { addCut, bounds, canCut, moveCut, range, removeCut, snap } from "./draft";
import { startDrag } from "./dragging";
import { largest, type Overlay } from "./overlays";
import type { Editor } from "./usePlan";

const HEIGHT = 76;
const SNAP_PIXELS = 9;
const STEPS: Record<string, number> = {
  ...{ ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 },
  ...{ PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity },
};

interface Props {
  editor: Editor;
  crossing: number[];
  overlay: Overlay;
  /** The positions that the graph shows. */
  inView: [number, number];
  hides: (position: number) => boolean;
  onShow: (position: number) => void;
}

export function Ribbon({ editor, crossing, overlay, inView, hides, onShow }: Props) {
  const { draft } = editor;
  const { order } = draft;
  const { ref, width } = useSize<HTMLDivElement>();
  const [hovered, setHovered] = useState<number>();
  const unit = width / order.length;
  const reach = SNAP_PIXELS / unit;
  const locate = (event: MouseEvent) =>
    (event.clientX - ref.current!.getBoundingClientRect().left) / unit;

  const placeFor = (event: MouseEvent) => {
    if (editor.previewing) return undefined;
    const free = [...order.keys()].filter((at) => canCut(draft, at) && !hides(at));
    return snap(free, locate(event), reach, crossing);
  };
  // Where several nodes fall on one pixel, it shows the largest bar and the narrowest place.
  const step = Math.ceil(1 / Math.max(unit, 1e-3));
  const bars = useMemo(() => {
    const most = largest(overlay.values) || 1;
    const gap = unit > 4 ? Math.min(unit * 0.15, 12) : 0;
    return order.map((_, index) => {
      if (index % step) return "";
      const share = largest(overlay.values.slice(index, index + step)) / most;
      const height = Math.max(1.5, share * (HEIGHT - 8)).toFixed(1);
      const wide = Math.max(1, step * unit - 2 * gap).toFixed(1);
      return `M${(index * unit + gap).toFixed(1)} ${HEIGHT}v-${height}h${wide}v${height}z`;
    });
  }, [overlay, unit]);
  const line = useMemo(() => {
    const most = largest(crossing) || 1;
    const y = (at: number) =>
      HEIGHT - 2 - (Math.min(...crossing.slice(at, at + step)) / most) * (HEIGHT - 8);
    return crossing
      .flatMap((_, at) => (at % step ? [] : `${(at * unit).toFixed(1)},${y(at).toFixed(1)}`))
      .join(" ");
  }, [crossing, unit]);

  const closed = useMemo(
    () => [...draft.closed].map((at) => `M${(at - 1) * unit} 2h${2 * unit}`).join(""),
    [draft.closed, unit],
  );

  const onKey = (event: KeyboardEvent, cut: number) => {
    if (editor.previewing) return;
    if (event.key === "Delete" || event.key === "Backspace") {
      // The next handle takes this one's place, and a held key would remove them all.
      if (!event.repeat) editor.commit(removeCut(draft, cut));
    } else if (event.key in STEPS) {
      const positions = range(draft, cut).filter((position) => !hides(position));
      const at = positions.indexOf(draft.cuts[cut]!) + STEPS[event.key]!;
      const position = positions[Math.max(0, Math.min(positions.length - 1, at))]!;
      editor.commit(moveCut(draft, cut, position));
      onShow(position);
    } else return;
    event.preventDefault();
  };

  return (
    <section class="ribbon" aria-label="The whole model">
      <div class="legend muted">
        <span class="grow">
          {hovered === undefined
            ? !editor.previewing &&
              "Click to add a split. Drag a handle, or use the arrow keys; Delete removes it."
            : `Split after ${shorten(order[hovered - 1]!.id, 60)}: ${bytes(crossing[hovered]!)} would cross`}
        </span>
        {closed && <span>Rule: nodes that share state</span>}
        <span>Bars: {overlay.label} of each node</span>
        <span>Line: bytes that cross a split there</span>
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
            onShow(position);
          }}
        >
          {draft.targets.map((_, stage) => {
            const [start, end] = bounds(draft, stage);
            return (
              <g fill={stageColour(stage)}>
                <rect x={start * unit} width={(end - start) * unit} height={HEIGHT} opacity={0.1} />
                <path d={bars.slice(start, end).join("")} />
              </g>
            );
          })}
          <path class="closed" d={closed} />
          <polyline class="crossing" points={line} />
          {hovered !== undefined && (
            <line class="ghost" x1={hovered * unit} x2={hovered * unit} y2={HEIGHT} />
          )}
        </svg>
        <div
          class="in-view"
          style={{ left: `${inView[0] * unit}px`, width: `${(inView[1] - inView[0]) * unit}px` }}
        />
        {draft.cuts.map((position, cut) => (
          <div
            class="handle"
            role="slider"
            tabIndex={0}
            style={{ left: `${position * unit}px` }}
            aria-label={`Split ${cut + 1}`}
            aria-readonly={editor.previewing}
            aria-valuemin={1}
            aria-valuemax={order.length - 1}
            aria-valuenow={position}
            aria-valuetext={`after ${order[position - 1]!.id}`}
            onKeyDown={(event) => onKey(event, cut)}
            onPointerDown={(event) => {
              const drag: Editor["drag"] = (next) => {
                editor.drag(next);
                if (next && "cuts" in next) onShow(next.cuts[cut]!);
              };
              onShow(position);
              startDrag(event, {
                editor: { ...editor, drag },
                cut,
                crossing,
                locate,
                reach,
                hides,
              });
            }}
          />
        ))}
      </div>
    </section>
  );
}
