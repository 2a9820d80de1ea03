import { select } from "d3-selection";
import { type D3ZoomEvent, zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";

import { useSize } from "../hooks";
import { type Layout, NODE_WIDTH, ROW } from "./layout";
import type { View } from "./useView";

/** Pan and zoom for the graph, which also follows the view's focus. */
export function usePanning(layout: Layout, focus: View["focus"]) {
  const { ref, width, height } = useSize<HTMLDivElement>();
  const [transform, setTransform] = useState(zoomIdentity);
  const zooming = useMemo(
    () =>
      zoom<HTMLDivElement, unknown>()
        .scaleExtent([0.1, 2])
        .filter((event: MouseEvent) => {
          const onControl = (event.target as Element).closest(".split, button");
          return event.type === "wheel" ? event.ctrlKey : !event.button && !onControl;
        })
        .on("zoom", (event: D3ZoomEvent<HTMLDivElement, unknown>) => setTransform(event.transform)),
    [],
  );
  const surface = () => select<HTMLDivElement, unknown>(ref.current!);
  const pan = (x: number, y: number) => {
    const { k } = zoomTransform(ref.current!);
    zooming.translateBy(surface(), x / k, y / k);
  };

  useLayoutEffect(() => {
    if (!width) return;
    const scale = Math.max(0.85, Math.min(1, (width - 240) / layout.width));
    const left = Math.max(64, (width - layout.width * scale) / 2 - 80);
    surface().call(zooming).on("dblclick.zoom", null);
    zooming.transform(surface(), zoomIdentity.translate(left, 4).scale(scale));
  }, [width > 0, layout.width]);
  useLayoutEffect(() => {
    // At least a corner of the graph always stays in view.
    zooming.constrain(({ x, y, k }) => {
      const within = (value: number, size: number, room: number) =>
        Math.min(room - 60, Math.max(60 - size * k, value));
      const place = [
        within(x, layout.width, width),
        within(y, layout.rows.length * ROW, height),
      ] as const;
      return zoomIdentity.translate(...place).scale(k);
    });
    if (width) document.body.dataset.graphReady = "true";
  }, [layout, width, height]);
  useLayoutEffect(() => {
    if (!focus) return;
    const [now, row] = [zoomTransform(ref.current!), layout.rowOf[focus.position]!];
    const [x, y] = now.apply([layout.xs[row]!, row * ROW]);
    const sideways = x < 0 || x > width - NODE_WIDTH * now.k ? width / 3 - x : 0;
    if (sideways || y < (row ? ROW : 0) || y > height - ROW)
      pan(sideways, (row ? height / 2 : 4) - y);
  }, [focus, layout.width]);

  return {
    ref,
    width,
    height,
    transform,
    pan,
    scale: (by: number) => zooming.scaleBy(surface(), by),
  };
}
