import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { Form } from "../components/Form";
import { bytes, capitalised, plural, shape, some } from "../format";
import type { Graph, Input, Model, Port } from "../types";
import type { StartImport } from "./ShapeForm";
import { freePorts, type Held, heldBy } from "./state";

interface Props {
  model: Model;
  graph: Graph;
  startImport: StartImport;
}

const names = (ports: Port[]) => some(ports.map(({ name }) => name));

export function sizeText(graph: Graph, held: Held[]): string {
  const size = bytes(held.reduce((sum, each) => sum + each.bytes, 0));
  if (held.some((each) => !each.bytes)) return "an open size";
  return held[0]!.grows ? `${size} a ${graph.generates ? "token" : "step"}` : size;
}

function staying(graph: Graph, held: Held[], noun: string): string | false {
  const stay = held.length === 1 ? "stays in its stage" : "stay in their stages";
  return held.length > 0 && `${plural(held.length, noun)} ${stay}, at ${sizeText(graph, held)}.`;
}

/** What a model with state takes and gives, and what it keeps to itself. */
export function StateSummary({ graph, readOnly }: { graph: Graph; readOnly?: boolean }) {
  const held = heldBy(graph);
  if (!held.length) return null;
  const { inputs, outputs } = freePorts(graph);
  const { generation, tokenizer } = graph.processing ?? {};
  const context = generation?.context;
  const [caches, others] = [true, false].map((kind) => held.filter(({ grows }) => grows === kind));
  const sentences = [
    `it takes ${names(inputs)}, and gives ${names(outputs)}.`,
    staying(graph, caches!, "cache"),
    staying(graph, others!, "state"),
    graph.generates &&
      `${context ? `A context of ${plural(context, "token")}` : "No stated context"}, and ` +
        `${generation?.chat_template ? "a" : "no"} chat template.`,
  ];
  const facts = sentences.filter(Boolean).join(" ");
  if (!graph.generates)
    return (
      <p class="state-summary">
        <strong>A model with state:</strong> <span class="muted">{facts}</span>
      </p>
    );
  // Folded, since it and a conversion's notes would push the stages out of sight.
  return (
    <details class="state-summary model-part">
      <summary>
        <strong>
          A language model{graph.notes.length > 0 && `, with ${plural(graph.notes.length, "note")}`}
          .
        </strong>{" "}
        <span class="muted nowrap">
          {tokenizer ? !readOnly && "Partition it to chat." : "It has no tokenizer for text yet."}
        </span>
      </summary>
      <p class="muted">{capitalised(facts)}</p>
      {graph.notes.map((note) => (
        <p class="notice">{note}</p>
      ))}
    </details>
  );
}

/** A stored graph from before caches were state. */
export function UnrecognisedCaches({ model, graph, startImport }: Props) {
  const { run, error, busy } = useAction();
  const hasCache = (ports: Port[]) => ports.some(({ name }) => /past|present|cache/i.test(name));
  const isOld = graph.format === "onnx" && !graph.state;
  if (!isOld || model.read_only || !hasCache(graph.inputs) || !hasCache(graph.outputs)) return null;
  const body = { reading: model.reading };
  const readAgain = () => startImport(() => api<Model>("POST", `models/${model.id}/import/`, body));
  return (
    <div class="notice stack">
      This model was imported with its caches as plain inputs. Read it again to keep them in their
      stages and to generate with it. Your plans are kept.
      <button disabled={busy} onClick={() => run(readAgain)}>
        Read it again
      </button>
      <ErrorNotice error={error} />
    </div>
  );
}

function canFollow(input: Input, output: Port): boolean {
  const [before, after] = [input.shape, output.shape];
  if (input.dtype !== output.dtype || input.id === output.id) return false;
  if (!before || !after) return true;
  const agrees = (size: number | null, axis: number) =>
    !size || !after[axis] || size === after[axis];
  return before.length === after.length && before.every(agrees);
}

/** The user's own pairs of an output and the input that it is fed back into. */
export function StatePanel({ model, graph, startImport }: Props) {
  const { run, error, busy } = useAction();
  const [picked, setPicked] = useState({ input: "", output: "" });
  const pairs = Object.entries(model.options.state ?? {});
  const { inputs, outputs } = freePorts(graph);
  const partners = (input: Input) => outputs.filter((output) => canFollow(input, output));
  // Something must be left to go in, and to come out.
  const hasSpare = inputs.length > 1 && outputs.length > 1;
  const offered = hasSpare ? inputs.filter((input) => partners(input).length) : [];
  if (model.read_only || !(pairs.length || offered.length)) return null;

  const input = offered.find(({ name }) => name === picked.input);
  const choices = input ? partners(input) : [];
  const output = choices.length === 1 ? choices[0]!.name : picked.output;
  const send = (entries: string[][]) => {
    const body = { state: Object.fromEntries(entries) as object, reading: model.reading };
    run(() => startImport(() => api<Model>("POST", `models/${model.id}/import/`, body)));
  };
  const option = (port: Port) => (
    <option value={port.name}>
      {port.name} ({shape(port.shape)})
    </option>
  );
  return (
    <details class="model-part">
      <summary>
        State <span class="muted">{pairs.length ? plural(pairs.length, "pair") : "no pair"}</span>
      </summary>
      <div class="stack">
        <span class="muted">
          An output that is fed back as an input, as in streaming audio, stays in its stage from
          frame to frame. A split among its nodes moves to after them.
        </span>
        {pairs.map((pair) => (
          <div class="row">
            <span class="grow state-summary">{pair.join(" ↔ ")}</span>
            <button
              aria-label={`Remove the pair of ${pair[0]}`}
              disabled={busy}
              onClick={() => send(pairs.filter((other) => other !== pair))}
            >
              Remove
            </button>
          </div>
        ))}
        {offered.length > 0 && (
          <Form class="stack" busy={busy} onSubmit={() => send([...pairs, [picked.input, output]])}>
            <label class="field">
              Input
              <select
                required
                value={picked.input}
                onInput={(event) => setPicked({ input: event.currentTarget.value, output: "" })}
              >
                <option value="">Choose…</option>
                {offered.map(option)}
              </select>
            </label>
            <label class="field">
              Output that is fed back into it
              <select
                required
                disabled={!input}
                value={output}
                onInput={(event) => setPicked({ ...picked, output: event.currentTarget.value })}
              >
                <option value="">Choose…</option>
                {choices.map(option)}
              </select>
            </label>
            <button>Pair them</button>
          </Form>
        )}
        <ErrorNotice error={error} />
      </div>
    </details>
  );
}
