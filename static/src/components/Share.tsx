import { api } from "../api";
import type { Model } from "../types";
import { textOf } from "./basics";
import { DialogButton } from "./Dialog";
import { Field } from "./fields";

export function Share({ model, onChange }: { model: Model; onChange: () => void }) {
  const share = (values: FormData) => {
    const readers = textOf(values, "readers")
      .split(/[\s,]+/)
      .filter(Boolean);
    return api("PATCH", `models/${model.id}/`, { readers }).then(onChange);
  };
  return (
    <DialogButton verb="Share" subject={model.name} onConfirm={share}>
      <p>
        They can see the model, its plans and its results, and download them. They can change
        nothing.
      </p>
      <Field
        name="readers"
        label="User names, separated by commas"
        value={model.readers.join(", ")}
      />
    </DialogButton>
  );
}
