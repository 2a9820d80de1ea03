import { type Kind, type OptionName, optionsOf, valueLabel } from "../labels";
import { Check, Choice, Field, NumberField } from "./fields";

interface Props<K extends Kind> {
  name: OptionName<K>;
  /** Follows the label in the form, and not in messages. */
  hint?: string;
  value?: string;
  /** Says what an empty field means, where that is not simply the default. */
  placeholder?: string;
  /** To offer, in place of all that the option lists. */
  choices?: string[];
  /** The id of a list of suggestions. */
  list?: string;
  required?: boolean;
}

/** A field for the options of one kind of job. Its label, limits and default are the server's. */
export function fieldFor<K extends Kind>(kind: K) {
  return function OptionField({ name, hint = "", value, placeholder, choices, ...text }: Props<K>) {
    const option = optionsOf(kind)[name]!;
    const named = { name, label: option.label! + hint };
    const byDefault = option.default?.toString();
    if (option.default === false) return <Check {...named} />;
    const offered = choices ?? (option.type === "boolean" ? ["true", "false"] : option.choices);
    if (offered) {
      const labels = Object.fromEntries(offered.map((each) => [each, valueLabel(name, each)]));
      const options = placeholder ? { "": placeholder, ...labels } : labels;
      return <Choice {...named} options={options} value={value ?? byDefault} />;
    }
    const field = { ...named, value, placeholder: placeholder ?? byDefault ?? "None" };
    if (option.type !== "number") return <Field {...field} {...text} />;
    return <NumberField {...field} min={option.min} max={option.max} />;
  };
}
