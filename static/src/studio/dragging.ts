import { type Draft, moveCut } from "./draft";
import type { Editor } from "./usePlan";

interface Drag {
  editor: Editor;
  cut: number;
  /** Where the split goes for the pointer. */
  locate: (event: PointerEvent) => number;
  onMove?: (position: number) => void;
}

export function startDrag(start: PointerEvent, { editor, cut, locate, onMove }: Drag) {
  if (start.button !== 0 || editor.previewing) return;
  const origin = editor.draft;
  const listening = new AbortController();
  let current: Draft = origin;
  const on = (
    type: "pointermove" | "pointerup" | "pointercancel",
    act: (e: PointerEvent) => void,
  ) => window.addEventListener(type, act, { signal: listening.signal });

  on("pointermove", (event) => {
    const position = locate(event);
    if (position === current.cuts[cut]) return;
    editor.drag((current = moveCut(origin, cut, position)));
    onMove?.(position);
  });
  on("pointerup", () => {
    listening.abort();
    editor.commit(current);
    onMove?.(current.cuts[cut]!);
  });
  const cancel = () => (listening.abort(), editor.drag(null));
  on("pointercancel", cancel);
  // The drop would overwrite whatever a key changed meanwhile.
  const onKey = (event: KeyboardEvent) => {
    event.stopPropagation();
    if (event.key === "Escape") cancel();
  };
  window.addEventListener("keydown", onKey, { capture: true, signal: listening.signal });
}
