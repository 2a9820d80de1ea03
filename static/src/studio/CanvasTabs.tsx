const TABS = { "": "Graph", cuts: "All cuts" };
const KEYS = ["ArrowLeft", "ArrowRight"];

export function CanvasTabs({ tab, onTab }: { tab: string; onTab: (tab: string) => void }) {
  const toOther = ({ key, target }: KeyboardEvent) => {
    const { nextElementSibling, previousElementSibling } = target as Element;
    const other = (nextElementSibling ?? previousElementSibling) as HTMLElement;
    if (!KEYS.includes(key)) return;
    other.focus();
    other.click();
  };
  return (
    <div class="canvas-tabs" role="tablist" aria-label="View" onKeyDown={toOther}>
      {Object.entries(TABS).map(([name, label]) => (
        <button role="tab" aria-selected={name === tab} data-repeats onClick={() => onTab(name)}>
          {label}
        </button>
      ))}
    </div>
  );
}
