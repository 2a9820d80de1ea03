import type { ComponentChildren } from "preact";

interface Named {
  name: string;
  label: string;
}

/** The placeholder shows the default, which applies while the field is empty. */
export function Field(props: Named & { placeholder?: string; list?: string; value?: string }) {
  const { label, value, ...input } = props;
  return (
    <label class="field">
      {label}
      <input type="text" {...(input as object)} defaultValue={value} />
    </label>
  );
}

export function NumberField(props: Named & { placeholder?: string; value?: number | null }) {
  const { label, value, ...input } = props;
  return (
    <label class="field">
      {label}
      <input {...input} type="number" step="any" min={0} defaultValue={value?.toString()} />
    </label>
  );
}

/** `options` are labels by value. They follow any given as children. */
export function Choice(
  props: Named & { options?: Record<string, string>; value?: string; children?: ComponentChildren },
) {
  return (
    <label class="field">
      {props.label}
      <select name={props.name}>
        {props.children}
        {Object.entries(props.options ?? {}).map(([value, label]) => (
          <option value={value} selected={value === props.value}>
            {label}
          </option>
        ))}
      </select>
    </label>
  );
}

export function Check({ name, label, value }: Named & { value?: number }) {
  return (
    <label class="row">
      <input type="checkbox" name={name} value={value ?? "on"} /> {label}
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
