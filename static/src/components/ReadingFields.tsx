import { formatList, parseList } from "../lists";
import { OPTIONS } from "../options";
import type { Dataset, ReadingOptions } from "../types";
import { type Edited, textOf } from "./Form";
import { fieldFor } from "./OptionField";

const READING = OPTIONS.read_data;
const NAMES = Object.keys(READING) as (keyof ReadingOptions)[];
const ReadingField = fieldFor("read_data");
const typeOf = (name: string) => READING[name as keyof ReadingOptions].type;

/** An option as its field shows it. */
function shown(options: ReadingOptions | undefined, name: string): string {
  const option = options?.[name as keyof ReadingOptions];
  return Array.isArray(option) ? formatList(option) : String(option ?? "");
}

function valueOf(values: FormData, name: string): string | string[] {
  const text = textOf(values, name);
  return typeOf(name) === "list" ? parseList(text) : text;
}

/** The options that are filled in, as an upload takes them. */
export function readingOptions(values: FormData): Record<string, string | string[]> {
  const filled = [...values.keys()].filter((name) => textOf(values, name));
  return Object.fromEntries(filled.map((name) => [name, valueOf(values, name)]));
}

/** Those that a change builds on: of a reading under way, and not of one that failed. */
export function latestOptions(dataset: Dataset): ReadingOptions {
  const latest = (dataset.state === "reading" && dataset.tried_options) || dataset;
  return Object.fromEntries(NAMES.map((name) => [name, latest[name]])) as object as ReadingOptions;
}

/** What was edited, now or for the last try. Another tab's change to the rest stays. */
export function changedOptions(values: FormData, edited: Edited, opened: Dataset, now: Dataset) {
  const latest = latestOptions(now);
  const differs = (options: ReadingOptions, name: string) =>
    shown(options, name) !== shown(opened, name);
  const isChanged = (name: string) =>
    edited.has(name) || (differs(opened.tried_options ?? opened, name) && !differs(latest, name));
  const sent = (name: string) => valueOf(values, name) || (typeOf(name) === "string" ? "" : null);
  return Object.fromEntries([...values.keys()].filter(isChanged).map((name) => [name, sent(name)]));
}

export function ReadingFields({ options }: { options?: ReadingOptions }) {
  const field = (name: keyof ReadingOptions, placeholder = "From the file", hint = "") => (
    <ReadingField name={name} value={shown(options, name)} placeholder={placeholder} hint={hint} />
  );
  const inline = (name: keyof ReadingOptions, example = "", size?: number) => (
    <input
      name={name}
      defaultValue={shown(options, name)}
      aria-label={READING[name].label}
      placeholder={READING[name].label + example}
      size={size}
    />
  );
  return (
    <>
      <div class="row several-lines">
        <span class="muted">For a table:</span>
        {inline("label_column")}
        {inline("ignore_columns", ': id, "mass, kg"', 30)}
      </div>
      <details open={options !== undefined}>
        <summary>More options, for a file that is refused or misread</summary>
        <div class="fields">
          {field("header")}
          {field("skip_lines", "0")}
          {field("delimiter")}
          {field("decimal")}
          {field("encoding", "Such as cp1251")}
          {field("sheet", "The only one", ", or table in a zip")}
          {field("label_type")}
          {field("class_folders")}
        </div>
      </details>
    </>
  );
}
