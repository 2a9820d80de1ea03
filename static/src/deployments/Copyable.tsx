import { useEffect, useRef, useState } from "preact/hooks";

/** Text to paste elsewhere. `label` says what it is, for those who cannot see it. */
export function Copyable({ text, label }: { text: string; label: string }) {
  const code = useRef<HTMLPreElement>(null);
  const [said, setSaid] = useState("");
  useEffect(() => setSaid(""), [text]);
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      setSaid("Copied");
    } catch {
      // The clipboard is only there on secure origins.
      getSelection()!.selectAllChildren(code.current!);
      setSaid("Press Ctrl-C");
    }
  };
  return (
    <div class="copyable">
      <pre ref={code}>{text}</pre>
      <button
        class="quiet"
        aria-label={said ? `${said}: ${label}` : `Copy ${label}`}
        onClick={() => void copy()}
        onBlur={() => setSaid("")}
      >
        <span role="status">{said || "Copy"}</span>
      </button>
    </div>
  );
}
