import type { ComponentChildren, InputHTMLAttributes } from "preact";

interface Named {
  name: string;
  label: string;
}

type FieldProps = Named &
  Omit<InputHTMLAttributes, "value"> & { value?: string | number | null; list?: string };

/** The placeholder shows the default, which applies while the field is empty. */
export function Field({ label, value, ...input }: FieldProps) {
  return (
    <label class="field">
      {label}
      <input type="text" {...(input as object)} defaultValue={value?.toString()} />
    </label>
  );
}

export function NumberField({ min = 0, ...field }: FieldProps) {
  return <Field type="number" step="any" min={min} {...field} />;
}

interface ChoiceProps extends Named {
  /** Labels by value. */
  options: Record<string, string>;
  value?: string;
  onPick?: (value: string) => void;
}

export function Choice(props: ChoiceProps) {
  return (
    <label class="field">
      {props.label}
      <select name={props.name} onChange={(event) => props.onPick?.(event.currentTarget.value)}>
        {Object.entries(props.options).map(([value, label]) => (
          <option value={value} selected={value === props.value}>
            {label}
          </option>
        ))}
      </select>
    </label>
  );
}

type CheckProps = Named & { value?: number; checked?: boolean; onTick?: (on: boolean) => void };

export function Check({ label, onTick, ...input }: CheckProps) {
  // A form redraws on `input`, which would undo the tick before `change` came.
  return (
    <label class="row">
      <input
        type="checkbox"
        {...input}
        onInput={(event) => onTick?.(event.currentTarget.checked)}
      />{" "}
      {label}
    </label>
  );
}

export function Advanced({ children }: { children: ComponentChildren }) {
  return (
    <details>
      <summary>Advanced</summary>
      <div class="fields">{children}</div>
    </details>
  );
}

/** Fields that do not apply are hidden and not sent, and keep what they hold until they do again. */
export function OnlyIf({ applies, children }: { applies: boolean; children: ComponentChildren }) {
  return (
    <fieldset class="contents" hidden={!applies} disabled={!applies}>
      {children}
    </fieldset>
  );
}
