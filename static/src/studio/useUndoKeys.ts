import { useWindowEvent } from "../hooks";
import type { Editor } from "./usePlan";

/** A search box is `data-done` once its search has run, and has no typing left to undo. */
const FIELDS = "textarea, input:not([type=checkbox], [type=radio], [data-done])";

/** Ctrl-Z, Ctrl-Shift-Z and Ctrl-Y act on the plan, unless something is being typed. */
export function useUndoKeys(editor: Editor) {
  useWindowEvent("keydown", (event: KeyboardEvent) => {
    const key = event.key?.toLowerCase();
    if (!(event.ctrlKey || event.metaKey) || (key !== "z" && key !== "y")) return;
    const typing = event.target instanceof Element && event.target.matches(FIELDS);
    if (typing || document.body.inert || document.querySelector("dialog[open]")) return;
    // The browser would also undo the last typing, wherever on the page that was.
    event.preventDefault();
    (event.shiftKey || key === "y" ? editor.redo : editor.undo)?.();
  });
}
