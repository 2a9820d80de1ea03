/** What "Try it" asks for, of a partition or of a deployment. */

import { Form, textOf } from "../components/Form";
import { some } from "../format";
import type { Manifest } from "../types";

export const SAMPLE = "sample_inputs.npz";

export const takesText = ({ inputs, tokenizer }: Manifest) =>
  !!tokenizer || (inputs.length === 1 && inputs[0]!.dtype === "string");

export function invitation(manifest: Manifest): { title: string; hint: string } {
  const held = new Set(manifest.state?.map(({ input }) => input));
  const inputs = manifest.inputs.filter(({ id }) => !held.has(id));
  const [first, ...others] = inputs;
  const names = some(inputs.map(({ name }) => name));
  if (takesText(manifest))
    return { title: "Or drop a text file here", hint: "A sentence on each line" };
  if (held.size && !manifest.generation)
    return { title: "Drop a stream here", hint: `Frames of ${names}, one in each row` };
  if (!first || others.length)
    return { title: "Drop inputs here", hint: `An .npz file with arrays for ${names}` };
  if (first.columns)
    return { title: "Drop a table here", hint: `A CSV file with ${some(first.columns, 6)}` };
  if (first.picture || first.shape?.length === 4)
    return { title: "Drop a picture here", hint: "Or a folder of pictures, or an .npz file" };
  return { title: "Drop inputs here", hint: "A CSV file with a row for each, or an .npz file" };
}

export function SentenceForm({ busy, onAsk }: { busy: boolean; onAsk: (text: string) => void }) {
  return (
    <Form class="row" onSubmit={(values) => onAsk(textOf(values, "text"))}>
      <input class="grow" name="text" aria-label="Sentence" placeholder="A sentence" required />
      <button class="primary" disabled={busy}>
        Answer
      </button>
    </Form>
  );
}
