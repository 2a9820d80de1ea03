import { textOf } from "./basics";
import { Choice, Field, NumberField } from "./fields";

const FROM_THE_FILE = { "": "From the file" };

/** The options that are filled in, as an upload takes them. */
export function readingOptions(values: FormData): Record<string, string | string[]> {
  const filled = [...values.keys()].filter((name) => textOf(values, name));
  const ignored = textOf(values, "ignore_columns").split(",");
  return {
    ...Object.fromEntries(filled.map((name) => [name, textOf(values, name)])),
    ignore_columns: ignored.map((name) => name.trim()).filter(Boolean),
  };
}

/** How to read a data set. The labels follow the command's options, which messages name. */
export function ReadingFields() {
  return (
    <>
      <div class="row">
        <span class="muted">For a table:</span>
        <input name="label_column" aria-label="Label column" placeholder="Label column" />
        <input
          name="ignore_columns"
          aria-label="Columns to ignore"
          placeholder="Columns to ignore: id, date"
          size={26}
        />
      </div>
      <details>
        <summary>More options, for a file that is refused or misread</summary>
        <div class="fields">
          <Choice
            name="header"
            label="Header"
            options={{ ...FROM_THE_FILE, true: "The first row is a header", false: "No header" }}
          />
          <NumberField name="skip_lines" label="Skip lines" placeholder="0" />
          <Choice
            name="delimiter"
            label="Delimiter"
            options={{
              ...FROM_THE_FILE,
              ...{ comma: "Comma", semicolon: "Semicolon", tab: "Tab", bar: "Bar", space: "Space" },
            }}
          />
          <Choice
            name="decimal"
            label="Decimal mark"
            options={{ ...FROM_THE_FILE, point: "Point: 1.5", comma: "Comma: 1,5" }}
          />
          <Field name="encoding" label="Encoding" placeholder="Such as cp1251" />
          <Field name="sheet" label="Sheet, or table in a zip" placeholder="The only one" />
          <Choice
            name="label_type"
            label="Label type"
            options={{ ...FROM_THE_FILE, classes: "Classes", numbers: "Numbers", none: "None" }}
          />
          <Choice
            name="class_folders"
            label="Class folders"
            options={{ ...FROM_THE_FILE, outer: "The outer ones", inner: "The inner ones" }}
          />
        </div>
      </details>
    </>
  );
}
