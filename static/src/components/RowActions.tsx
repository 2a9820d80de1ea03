import { api } from "../api";
import { textOf } from "./basics";
import { DialogButton } from "./Dialog";

interface Props {
  path: string;
  name: string;
  /** What else deleting takes with it. */
  warning?: string;
  onChange: () => unknown;
}

export function RowActions(props: Props) {
  const { path, name, onChange } = props;
  return (
    <>
      <DialogButton
        verb="Rename"
        subject={name}
        onConfirm={(values) => api("PATCH", path, { name: textOf(values, "name") }).then(onChange)}
      >
        <label class="field">
          New name
          <input name="name" defaultValue={name} maxLength={200} required />
        </label>
      </DialogButton>
      <DeleteButton {...props} />
    </>
  );
}

export function DeleteButton({ path, name, warning, onChange }: Props) {
  return (
    <DialogButton verb="Delete" subject={name} onConfirm={() => api("DELETE", path).then(onChange)}>
      <p>{warning} This cannot be undone.</p>
    </DialogButton>
  );
}
