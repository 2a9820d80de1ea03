import { fieldFor } from "../components/OptionField";

const FIELDS = {
  autosplit: fieldFor("autosplit"),
  partition: fieldFor("partition"),
  benchmark: fieldFor("benchmark"),
};

export function MaxErrorField({ kind }: { kind: keyof typeof FIELDS }) {
  const Field = FIELDS[kind];
  return (
    <>
      <Field name="max_error" placeholder="None, or such as 0.02" />
      <p class="muted">
        Within it, a stage on "Fastest runtime" may use bfloat16 or int8
        {kind === "autosplit" && ", and a split may travel in fewer bits"}.
      </p>
    </>
  );
}
