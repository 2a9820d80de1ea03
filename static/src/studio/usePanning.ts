import { select } from "d3-selection";
import { type D3ZoomEvent, zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { useSize } from "../hooks";
import { type Layout, levelOf } from "./layout";
import { clamp } from "./numbers";
import type { View } from "./useView";

/** A graph is scaled to fit only within these bounds. Smaller, its text could not be read. */
const [SMALLEST_FIT, LARGEST_FIT] = [0.75, 1.1];
/** On the right, for the stages' names. */
const GUTTER = 120;
const PADDING = 6;
const [NARROWEST_BOX, WIDEST_BOX] = [520, 1100];

/** Pan and zoom for the graph. It shows all that is open where that fits, and follows the focus. */
export function usePanning(layout: Layout, focus: View["focus"]) {
  const { ref, width, height } = useSize<HTMLDivElement>();
  const [transform, setTransform] = useState(zoomIdentity);
  // The scale at which the boxes span the canvas. The user's own zooming leaves their width alone.
  const [base, setBase] = useState(1);
  const zoomed = useRef(false);
  const zooming = useMemo(
    () =>
      zoom<HTMLDivElement, unknown>()
        .scaleExtent([0.1, 2])
        .filter((event: MouseEvent) => {
          const onControl = (event.target as Element).closest(".split, button");
          return event.type === "wheel" ? event.ctrlKey : !event.button && !onControl;
        })
        .on("zoom", (event: D3ZoomEvent<HTMLDivElement, unknown>) => {
          if (event.sourceEvent instanceof WheelEvent) zoomed.current = true;
          setTransform(event.transform);
        }),
    [],
  );
  const around = layout.margin + layout.outset;
  const boxWidthAt = (k: number) => clamp((width - GUTTER) / k - around, NARROWEST_BOX, WIDEST_BOX);
  const spare = (k: number, box: number) => width - GUTTER - (around + box) * k;
  const surface = () => select<HTMLDivElement, unknown>(ref.current!);
  const pan = (x: number, y: number) => {
    const { k } = zoomTransform(ref.current!);
    zooming.translateBy(surface(), x / k, y / k);
  };
  const moveTo = (k: number) => {
    const left = Math.max(0, spare(k, boxWidthAt(k)) / 2);
    zoomed.current = false;
    setBase(k);
    zooming.transform(surface(), zoomIdentity.translate(left, PADDING).scale(k));
  };
  const fitting = Math.min(LARGEST_FIT, (height - 2 * PADDING) / layout.height);
  const fit = () => moveTo(fitting >= SMALLEST_FIT ? fitting : 1);

  useLayoutEffect(() => {
    if (!width) return;
    surface().call(zooming).on("dblclick.zoom", null);
    fit();
  }, [width > 0]);
  useLayoutEffect(() => {
    if (!width) return;
    if (!zoomed.current && fitting >= SMALLEST_FIT) fit();
    document.body.dataset.graphReady = "true";
  }, [layout.height, width, height]);
  useLayoutEffect(() => {
    // The boxes never drift off to a side, and at least a row stays in view.
    zooming.constrain(({ x, y, k }) => {
      const room = spare(k, boxWidthAt(base));
      const left = room >= 0 ? room / 2 : clamp(x, room, 0);
      return zoomIdentity.translate(left, clamp(y, 60 - layout.height * k, height - 60)).scale(k);
    });
    if (width) pan(0, 0);
  }, [layout, width, height, base]);
  useLayoutEffect(() => {
    // A graph that comes back from another tab has no size at first.
    if (!focus || !width) return;
    const now = zoomTransform(ref.current!);
    const row = layout.rowOf[focus.start]!;
    const top = now.applyY(levelOf(layout, focus.start));
    const bottom = now.applyY(Math.max(layout.levels[row + 1] ?? 0, levelOf(layout, focus.end)));
    if (top >= 0 && bottom <= height) return;
    const centred = Math.max(PADDING, (height - (bottom - top)) / 2) - top;
    // Without scrolling past either end of the graph.
    const [first, last] = [now.applyY(0), now.applyY(layout.height)];
    pan(0, Math.min(PADDING - first, Math.max(centred, height - PADDING - last)));
  }, [focus, width > 0]);

  return {
    ref,
    width,
    height,
    transform,
    boxWidth: boxWidthAt(base),
    pan,
    fit,
    scale: (by: number) => {
      zoomed.current = true;
      zooming.scaleBy(surface(), by);
    },
  };
}
