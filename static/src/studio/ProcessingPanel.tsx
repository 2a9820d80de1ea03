import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { api, upload } from "../api";
import { ErrorNotice } from "../components/basics";
import { Choice, Field } from "../components/fields";
import { type Edited, Form, textOf } from "../components/Form";
import { plural, some } from "../format";
import { useWindowEvent } from "../hooks";
import { LABELS, VALUE_LABELS } from "../labels";
import { formatList, parseList } from "../lists";
import type { Graph, Model, PictureInput } from "../types";
import { takeFile } from "./files";
import type { StartImport } from "./ShapeForm";
import { freePorts } from "./state";

const NUMBERS = String.raw`\s*-?[\d.]+(\s*,\s*-?[\d.]+)*\s*`;

function scalingText({ mean = [], std, bgr, standardise }: PictureInput): string | undefined {
  if (!std) return undefined;
  const listed = (numbers: number[]) => numbers.map((n) => +n.toPrecision(6)).join(", ");
  const steps = [
    bgr && "in BGR order",
    mean.some(Boolean) && `minus ${listed(mean)}`,
    std.some((divisor) => divisor !== 1) && `divided by ${listed(std)}`,
    standardise && "standardised",
  ];
  return `Pixels ${steps.filter(Boolean).join(", ") || "from 0 to 255"}`;
}

function remembered({ processing = {} }: Graph): string[] {
  const { pictures = [], columns, classes, tokenizer } = processing;
  return [
    ...pictures.map(scalingText),
    pictures.some(({ resize }) => resize === "crop") && "Pictures cropped to their middle",
    columns && `${plural(columns.length, "column")}: ${some(columns)}`,
    tokenizer && `A tokenizer with a vocabulary of ${tokenizer.vocabulary.toLocaleString("en")}`,
    classes && `${classes.length.toLocaleString("en")} classes: ${some(classes)}`,
  ].filter((fact) => typeof fact === "string");
}

/** Only what was edited is sent, so that all else stays as the model's files say. */
function changesOf(values: FormData, edited: Edited) {
  const text = (name: string) => textOf(values, name);
  const numbers = (name: string) => parseList(text(name)).map(Number);
  const isScaled = ["pixels", "pixel_mean", "pixel_std"].some((name) => edited.has(name));
  const lines = text("classes").split("\n");
  return {
    ...(isScaled && {
      pixels: text("pixels") === "own" ? null : text("pixels") || null,
      pixel_mean: numbers("pixel_mean"),
      pixel_std: numbers("pixel_std"),
    }),
    ...(edited.has("resize") && { resize: text("resize") || null }),
    ...(edited.has("columns") && { columns: parseList(text("columns")) }),
    ...(edited.has("classes") && { classes: lines.map((line) => line.trim()).filter(Boolean) }),
  };
}

/** How the model is fed, and what it answers. */
export function ProcessingPanel(props: { model: Model; graph: Graph; startImport: StartImport }) {
  const { model, graph, startImport } = props;
  const { options, reading } = model;
  const { run, error, busy } = useAction();
  const ownNumbers = options.pixel_mean || options.pixel_std ? "own" : "";
  const [pixels, setPixels] = useState(options.pixels ?? ownNumbers);
  const [isEdited, setEdited] = useState(false);
  useWindowEvent("beforeunload", (event) => isEdited && !busy && event.preventDefault());
  const facts = remembered(graph);
  if (model.read_only) return facts.length ? <p class="muted">{facts.join(". ")}.</p> : null;

  const path = `models/${model.id}/import/`;
  const save = (values: FormData, edited: Edited) =>
    run(() =>
      startImport(() => api<Model>("POST", path, { ...changesOf(values, edited), reading })),
    );
  const ranks = freePorts(graph).inputs.map(({ shape }) => shape?.length);
  const isPicture = ranks.includes(4) || String(ranks) === "3";
  const mayTakeText = ranks.includes(2) && !isPicture;
  const asStored = "As its file says, if it does";
  return (
    <details class="model-part">
      <summary>
        Feeding and answers <span class="muted">{facts.join(". ") || "nothing is known"}</span>
      </summary>
      {!graph.generates && (
        <Form class="stack" busy={busy} onSubmit={save} onInput={() => setEdited(true)}>
          {isPicture && (
            <>
              <Choice
                name="pixels"
                label={LABELS.pixels}
                options={{ "": asStored, ...VALUE_LABELS.pixels, own: "My own mean and divisor" }}
                value={pixels}
                onPick={setPixels}
              />
              {pixels === "own" && (
                <div class="fields">
                  {(["pixel_mean", "pixel_std"] as const).map((name) => (
                    <Field
                      name={name}
                      label={LABELS[name]}
                      value={options[name]?.join(", ")}
                      pattern={NUMBERS}
                      title="For pixels from 0 to 255: one number, or one for each channel."
                      required
                    />
                  ))}
                </div>
              )}
              <Choice
                name="resize"
                label={LABELS.resize}
                options={{ "": asStored, ...VALUE_LABELS.resize }}
                value={options.resize ?? ""}
              />
            </>
          )}
          {String(ranks) === "2" && (
            <Field
              name="columns"
              label={LABELS.columns}
              value={formatList(graph.processing?.columns ?? [])}
              placeholder={'length, width, "mass, kg"'}
            />
          )}
          <label class="field">
            {LABELS.classes}, one on each line
            <textarea
              name="classes"
              rows={4}
              defaultValue={graph.processing?.classes?.join("\n")}
            />
          </label>
          <button disabled={!isEdited}>Remember these</button>
        </Form>
      )}
      {mayTakeText && (
        <label class="field">
          {LABELS.tokenizer}, as a tokenizer.json
          <input
            type="file"
            disabled={busy || isEdited}
            onChange={({ currentTarget }) => {
              const tokenizer = takeFile(currentTarget);
              if (tokenizer)
                run(() => startImport(() => upload<Model>(path, { tokenizer, reading }).done));
            }}
          />
        </label>
      )}
      <ErrorNotice error={error} />
    </details>
  );
}
