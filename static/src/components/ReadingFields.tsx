import { formatList, parseList } from "../lists";
import type { Dataset, ReadingOptions } from "../types";
import { Choice, Field, NumberField } from "./fields";
import { type Edited, textOf } from "./Form";

const FROM_THE_FILE = { "": "From the file" };
const OPTIONS: (keyof ReadingOptions)[] = [
  ...(["label_column", "ignore_columns", "label_type", "header", "skip_lines"] as const),
  ...(["delimiter", "decimal", "encoding", "sheet", "class_folders"] as const),
];
const NULL_IF_EMPTY = ["header", "skip_lines"];

/** An option as its field shows it. */
function shown(options: ReadingOptions | undefined, name: string): string {
  const option = options?.[name as keyof ReadingOptions];
  return Array.isArray(option) ? formatList(option) : String(option ?? "");
}

function valueOf(values: FormData, name: string): string | string[] {
  const text = textOf(values, name);
  return name === "ignore_columns" ? parseList(text) : text;
}

/** The options that are filled in, as an upload takes them. */
export function readingOptions(values: FormData): Record<string, string | string[]> {
  const filled = [...values.keys()].filter((name) => textOf(values, name));
  return Object.fromEntries(filled.map((name) => [name, valueOf(values, name)]));
}

/** Those that a change builds on: of a reading under way, and not of one that failed. */
export function latestOptions(dataset: Dataset): ReadingOptions {
  const latest = (dataset.state === "reading" && dataset.tried_options) || dataset;
  return Object.fromEntries(
    OPTIONS.map((name) => [name, latest[name]]),
  ) as object as ReadingOptions;
}

/** What was edited, now or for the last try. Another tab's change to the rest stays. */
export function changedOptions(values: FormData, edited: Edited, opened: Dataset, now: Dataset) {
  const latest = latestOptions(now);
  const differs = (options: ReadingOptions, name: string) =>
    shown(options, name) !== shown(opened, name);
  const isChanged = (name: string) =>
    edited.has(name) || (differs(opened.tried_options ?? opened, name) && !differs(latest, name));
  const sent = (name: string) =>
    valueOf(values, name) || (NULL_IF_EMPTY.includes(name) ? null : "");
  return Object.fromEntries([...values.keys()].filter(isChanged).map((name) => [name, sent(name)]));
}

/** How to read a data set. The labels follow the command's options, which messages name. */
export function ReadingFields({ options }: { options?: ReadingOptions }) {
  const own = (name: keyof ReadingOptions) => ({ name, value: shown(options, name) });
  return (
    <>
      <div class="row several-lines">
        <span class="muted">For a table:</span>
        <input
          name="label_column"
          defaultValue={options?.label_column}
          aria-label="Label column"
          placeholder="Label column"
        />
        <input
          name="ignore_columns"
          defaultValue={own("ignore_columns").value}
          aria-label="Columns to ignore"
          placeholder='Columns to ignore: id, "mass, kg"'
          size={30}
        />
      </div>
      <details open={options !== undefined}>
        <summary>More options, for a file that is refused or misread</summary>
        <div class="fields">
          <Choice
            {...own("header")}
            label="Header"
            options={{ ...FROM_THE_FILE, true: "The first row is a header", false: "No header" }}
          />
          <NumberField
            name="skip_lines"
            value={options?.skip_lines}
            label="Skip lines"
            placeholder="0"
          />
          <Choice
            {...own("delimiter")}
            label="Delimiter"
            options={{
              ...FROM_THE_FILE,
              ...{ comma: "Comma", semicolon: "Semicolon", tab: "Tab", bar: "Bar", space: "Space" },
            }}
          />
          <Choice
            {...own("decimal")}
            label="Decimal mark"
            options={{ ...FROM_THE_FILE, point: "Point: 1.5", comma: "Comma: 1,5" }}
          />
          <Field {...own("encoding")} label="Encoding" placeholder="Such as cp1251" />
          <Field {...own("sheet")} label="Sheet, or table in a zip" placeholder="The only one" />
          <Choice
            {...own("label_type")}
            label="Label type"
            options={{ ...FROM_THE_FILE, classes: "Classes", numbers: "Numbers", none: "None" }}
          />
          <Choice
            {...own("class_folders")}
            label="Class folders"
            options={{ ...FROM_THE_FILE, outer: "The outer ones", inner: "The inner ones" }}
          />
        </div>
      </details>
    </>
  );
}
