import { useLayoutEffect, useRef } from "preact/hooks";

import { api } from "../api";
import { useLoaded } from "../hooks";
import type { Model } from "../types";
import { ErrorNotice } from "./basics";
import { DialogButton } from "./Dialog";
import { textOf } from "./Form";

const namesIn = (text: string) => text.split(/[\s,]+/).filter(Boolean);

/** Sends only what was changed here, since another tab may change the readers meanwhile. */
export function Share({ model, onChange }: { model: Model; onChange: () => void }) {
  // An earlier press in this dialog may have had its effect, so its names count as changed.
  const sent = useRef(new Set<string>()).current;
  const share = async (values: FormData) => {
    if (!values.has("before")) throw new Error("The readers are not loaded yet. Try again.");
    const before = namesIn(textOf(values, "before"));
    const after = namesIn(textOf(values, "readers"));
    const add = after.filter((name) => sent.has(name) || !before.includes(name));
    const remove = [...before, ...sent].filter((name) => !after.includes(name));
    for (const name of [...add, ...remove]) sent.add(name);
    const path = `models/${model.id}/readers/`;
    const { readers } = await api<Pick<Model, "readers">>("POST", path, { add, remove });
    onChange();
    const more = readers.filter((name) => !after.includes(name)).join(", ");
    const fewer = after.filter((name) => !readers.includes(name)).join(", ");
    const surprises = [
      more && `It is also shared with ${more}, added or renamed elsewhere.`,
      fewer && `It is not shared with ${fewer}, removed or renamed elsewhere.`,
    ].filter(Boolean);
    if (surprises.length > 0)
      throw new Error(`Saved. ${surprises.join(" ")} To change that, open this dialog again.`);
  };
  return (
    <DialogButton verb="Share" subject={model.name} onConfirm={share}>
      <p>
        They can see the model, its plans and its results, and download{" "}
        {model.server_path ? "the plans and results" : "them"}. They can change nothing.
      </p>
      <Readers id={model.id} onOpen={() => sent.clear()} />
    </DialogButton>
  );
}

/** As they are when the dialog opens. The library's list may be hours old. */
function Readers({ id, onOpen }: { id: number; onOpen: () => void }) {
  useLayoutEffect(onOpen, []);
  const { value: model, error } = useLoaded(() => api<Model>("GET", `models/${id}/`));
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => input.current?.focus(), [model]);
  if (error) return <ErrorNotice error={error} />;
  if (!model) return <p class="muted">Loading the readers…</p>;
  const names = model.readers.join(", ");
  return (
    <label class="field">
      User names, separated by commas
      <input ref={input} type="text" name="readers" defaultValue={names} />
      <input type="hidden" name="before" value={names} />
    </label>
  );
}
