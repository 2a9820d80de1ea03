import { api } from "../api";

interface Props {
  path: string;
  name: string;
  /** What else deleting takes with it. */
  warning?: string;
  run: (work: () => Promise<unknown>) => void;
  onChange: () => void;
}

export function RowActions({ path, name, warning = "", run, onChange }: Props) {
  const rename = () => {
    const chosen = prompt("New name", name);
    if (chosen) run(() => api("PATCH", path, { name: chosen }).then(onChange));
  };
  const remove = () => {
    if (confirm(`Delete “${name}”? ${warning}`)) run(() => api("DELETE", path).then(onChange));
  };
  return (
    <>
      <button class="quiet" aria-label={`Rename ${name}`} onClick={rename}>
        Rename
      </button>
      <button class="quiet" aria-label={`Delete ${name}`} onClick={remove}>
        Delete
      </button>
    </>
  );
}
