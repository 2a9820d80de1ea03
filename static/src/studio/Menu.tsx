import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";

import { useWindowEvent } from "../hooks";

interface Props {
  text: string;
  label?: string;
  primary?: boolean;
  class?: string;
  children: ComponentChildren;
}

export function Menu({ text, label, primary, children, class: kind = "wide stack" }: Props) {
  const ref = useRef<HTMLDetailsElement>(null);
  useWindowEvent("pointerdown", ({ target }) => {
    if (!ref.current!.contains(target as Node)) ref.current!.open = false;
  });
  const onKey = (event: KeyboardEvent) => {
    if (event.key !== "Escape" || document.querySelector("dialog[open]")) return;
    ref.current!.open = false;
    ref.current!.querySelector("summary")!.focus();
  };
  return (
    <details name="menu" class="popover" ref={ref} onKeyDown={onKey}>
      <summary class={`button ${primary ? "primary" : ""}`} aria-label={label}>
        {text}
      </summary>
      <div class={`menu card ${kind}`}>{children}</div>
    </details>
  );
}

export function closeMenus() {
  // A dialog would be hidden with its menu, and still block the page.
  const open = "details[name=menu][open]:not(:has(dialog[open]))";
  document.querySelector(open)?.removeAttribute("open");
}
