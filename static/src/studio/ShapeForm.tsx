import type { RefObject } from "preact";
import { useImperativeHandle, useRef, useState } from "preact/hooks";

import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { Form, textOf } from "../components/Form";
import { shape } from "../format";
import { useWindowEvent } from "../hooks";
import type { Graph, Model } from "../types";

/** Such as 1, 8, 3 or (1, 8, 3) or 1 x 8 x 3. */
const SIZES = String.raw`[\s\(\[]*\d+([\s,;xX×*]+\d+)*[\s,\)\]]*`;

/** Sends a request that imports a model, once the page may be left, and then follows the import. */
export type StartImport = (request: () => Promise<Model | null>) => Promise<unknown>;

type Shapes = Record<string, number[]>;

/** Gives the shapes that are typed and not yet sent, if any. Throws if they are not valid. */
export type TakeUnsent = () => Shapes | undefined;

function shapesOf(values: FormData): Shapes {
  const sizes = (name: string) => textOf(values, name).match(/\d+/g)?.map(Number) ?? [];
  return Object.fromEntries([...values.keys()].map((name) => [name, sizes(name)]));
}

interface Props {
  model: Model;
  graph?: Graph;
  names: string[];
  startImport: StartImport;
  takeUnsent?: RefObject<TakeUnsent | null>;
}

export function ShapeForm({ model, graph, names, startImport, takeUnsent }: Props) {
  const { run, error, busy } = useAction();
  const [typed, setTyped] = useState<Shapes>({});
  const unsent = (graph?.inputs ?? []).filter(
    ({ name, example }) => name in typed && String(typed[name]) !== String(example ?? []),
  );
  useWindowEvent("beforeunload", (event) => unsent.length > 0 && event.preventDefault());
  const button = useRef<HTMLButtonElement>(null);
  useImperativeHandle(takeUnsent ?? null, () => () => {
    if (unsent.length === 0) return undefined;
    const form = button.current!.form!;
    form.closest("details")?.setAttribute("open", "");
    if (form.reportValidity()) return typed;
    throw new Error("Correct the input shapes, then choose the file again.");
  });
  const submit = (values: FormData) => {
    const body = { input_shapes: shapesOf(values), reading: model.reading };
    run(() => startImport(() => api<Model>("POST", `models/${model.id}/import/`, body)));
  };
  return (
    <Form
      class="stack"
      busy={busy}
      onSubmit={submit}
      onInput={(values) => setTyped(shapesOf(values))}
    >
      {names.map((name) => {
        const input = graph?.inputs.find((candidate) => candidate.name === name);
        const mayBeScalar = !input?.shape?.length;
        return (
          <label class="field">
            {name} ({shape(input?.shape ?? null)}){!input?.batch_axis && ", batch first"}
            {mayBeScalar && ", or “scalar”"}
            <input
              name={name}
              defaultValue={input?.example ? input.example.join(", ") || "scalar" : undefined}
              pattern={mayBeScalar ? `${SIZES}|\\s*scalar\\s*` : SIZES}
              title="Whole numbers, such as 1, 224, 224, 3. Give a size in place of -1 or None."
              placeholder="1, 224, 224, 3"
              required
            />
          </label>
        );
      })}
      {unsent.map(
        ({ name, example }) =>
          example && (
            <p class="notice warning">
              Not in use yet: figures and jobs take {name} as {shape(example)}.
            </p>
          ),
      )}
      <button ref={button}>Use these shapes</button>
      <ErrorNotice error={error} />
    </Form>
  );
}
