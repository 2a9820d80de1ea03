import { type Draft, moveCut, range, snap } from "./draft";
import type { Editor } from "./usePlan";

interface Drag {
  editor: Editor;
  cut: number;
  crossing: number[];
  /** The position under the pointer, with its fraction. */
  locate: (event: PointerEvent) => number;
  /** How far, in positions, a narrow place attracts the split. Alt turns that off. */
  reach: number;
  hides?: (position: number) => boolean;
}

export function startDrag(start: PointerEvent, drag: Drag) {
  const { editor, cut, crossing, locate, reach, hides } = drag;
  if (start.button !== 0 || editor.previewing) return;
  const origin = editor.draft;
  const positions = range(origin, cut).filter((position) => !hides?.(position));
  const offset = origin.cuts[cut]! - locate(start);
  const listening = new AbortController();
  let current: Draft = origin;
  const on = (
    type: "pointermove" | "pointerup" | "pointercancel",
    act: (e: PointerEvent) => void,
  ) => window.addEventListener(type, act, { signal: listening.signal });

  on("pointermove", (event) => {
    const position = snap(positions, locate(event) + offset, event.altKey ? 0 : reach, crossing)!;
    if (position !== current.cuts[cut]) editor.drag((current = moveCut(origin, cut, position)));
  });
  on("pointerup", () => (listening.abort(), editor.commit(current)));
  const cancel = () => (listening.abort(), editor.drag(null));
  on("pointercancel", cancel);
  // The drop would overwrite whatever a key changed meanwhile.
  const onKey = (event: KeyboardEvent) => {
    event.stopPropagation();
    if (event.key === "Escape") cancel();
  };
  window.addEventListener("keydown", onKey, { capture: true, signal: listening.signal });
}
