import { useLayoutEffect, useState } from "preact/hooks";

import { api, type ApiError } from "../api";
import type { Dependents } from "../types";
import { DialogButton, Loaded } from "./Dialog";
import { Field } from "./fields";
import { type Edited, textOf } from "./Form";
import { useSeen } from "./seen";

interface Props {
  path: string;
  name: string;
  /** What is said beside the list of its dependents. */
  warning?: string;
  disabled?: boolean;
  onChange: () => unknown;
}

export function RowActions(props: Props) {
  const { path, name, disabled, onChange } = props;
  const seen = useSeen(path);
  useLayoutEffect(() => seen.note({ name }), [name]);
  // An untouched field holds the old name, which would undo another tab's renaming.
  const rename = async (values: FormData, edited: Edited) => {
    if (edited.has("name")) await seen.patch({ name: textOf(values, "name") });
    await onChange();
  };
  return (
    <>
      <DialogButton verb="Rename" subject={name} disabled={disabled} onConfirm={rename}>
        <Field name="name" label="New name" value={name} maxLength={200} required />
      </DialogButton>
      <DeleteButton {...props} />
    </>
  );
}

/** Asks first, and names what depends on the thing. */
export function DeleteButton({ path, name, warning, disabled, onChange }: Props) {
  const [shown, setShown] = useState<Dependents[]>();
  const load = async () => {
    const found = await api<Dependents[]>("GET", `${path}dependents/`);
    setShown(found);
    return found;
  };
  const confirm = async () => {
    // The dialog may have stood open while another tab started a job.
    await api("DELETE", path, { expected: shown ?? [] }).catch(async (failure: ApiError) => {
      if (failure.code === "changed_elsewhere") await load();
      throw failure;
    });
    await onChange();
  };
  return (
    <DialogButton verb="Delete" subject={name} disabled={disabled} onConfirm={confirm}>
      <Loaded
        load={load}
        waiting="Looking for what depends on it…"
        children={() => listOf(shown)}
      />
      <p>{warning} This cannot be undone.</p>
    </DialogButton>
  );
}

function listOf(shown?: Dependents[]) {
  if (!shown?.length) return <p class="muted">Nothing else depends on it.</p>;
  return (
    <ul class="dependents">
      {shown.map(({ effect, detail }) => (
        <li class={effect === "kept" ? "muted" : ""}>{detail}</li>
      ))}
    </ul>
  );
}
