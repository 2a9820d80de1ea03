import { useMemo, useState } from "preact/hooks";

import { Form, textOf } from "../components/Form";
import { downloadSvg, type Picture } from "./Drawing";
import { type OverlayName, OVERLAYS } from "./overlays";
import type { View } from "./useView";

interface Props {
  picture: Picture;
  view: View;
  overlay: OverlayName;
  onOverlay: (name: OverlayName) => void;
}

export function GraphTools({ picture, view, overlay, onOverlay }: Props) {
  const { draft } = picture;
  const [found, setFound] = useState("");
  const hasFields = useMemo(() => draft.order.some((node) => node.receptive_field), [draft.order]);

  /** Each search goes on from the selected node, so Enter steps through the matches. */
  const find = (values: FormData) => {
    const wanted = textOf(values, "node").toLowerCase();
    const matches = draft.order.filter(({ id, op, scope }) =>
      `${id} ${op} ${scope?.name ?? ""}`.toLowerCase().includes(wanted),
    );
    const next = (matches.findIndex(({ id }) => id === view.selected[0]) + 1) % matches.length;
    setFound(matches.length ? `${next + 1} of ${matches.length}` : "No name or operation matches");
    if (matches.length) view.reveal(matches[next]!.id);
  };

  return (
    <div class="graph-tools row">
      <Form onSubmit={find} onInput={() => setFound("")}>
        <input
          name="node"
          type="search"
          aria-label="Find a node"
          placeholder="Find a node"
          data-repeats
          data-done={found ? "" : undefined}
        />
      </Form>
      <span class="grow muted found" role="status">
        {found}
      </span>
      <label class="row muted nowrap">
        Bars show
        <select
          value={overlay}
          onChange={({ currentTarget: { value } }) => onOverlay(value as OverlayName)}
        >
          {Object.entries(OVERLAYS).map(([name, { label }]) => (
            <option value={name} disabled={name === "field" && !hasFields}>
              {label}
            </option>
          ))}
        </select>
      </label>
      <button disabled={!view.blocks.length} onClick={() => view.openAll(!view.anyOpen)}>
        {view.anyOpen ? "Close" : "Open"} all blocks
      </button>
      <button onClick={() => downloadSvg(picture)}>Export SVG</button>
    </div>
  );
}
