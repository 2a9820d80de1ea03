/** Programs that call a deployment, made from its model's own inputs. */

import type { Deployment, FedPort, Manifest } from "../types";
import { quoted } from "./shell";

const BEARER = '-H "Authorization: Bearer $TOKEN"';
const AS_JSON = "-H 'Content-Type: application/json'";
/** A larger tensor of zeros follows the JSON as bytes. */
const MOST_LISTED = 16;

const python = (value: unknown) => JSON.stringify(value).replace(/(?<=\d),(?=\d)/g, ", ");
const text = (value: string) => JSON.stringify(value);
const curl = (...parts: string[]) => ["curl -sS " + parts[0], ...parts.slice(1)].join(" \\\n  ");

/** Types that the protocol lacks travel in a wider one. */
function datatypeOf(dtype: string): string {
  if (dtype === "string") return "BYTES";
  if (/^(bool|u?int(8|16|32|64)|complex\d+)$/.test(dtype)) return dtype.toUpperCase();
  return /^float(16|32|64)$/.test(dtype)
    ? `FP${dtype.slice(5)}`
    : /int/.test(dtype)
      ? "INT8"
      : "FP32";
}

function exampleOf({ name, dtype, example, shape: declared }: FedPort) {
  const shape = example ?? declared?.map((size) => size ?? 1) ?? [1];
  const datatype = datatypeOf(dtype);
  // A mask or a length of zero would leave the model nothing to look at.
  const value = dtype === "string" ? "Hello" : Number(/mask|length/i.test(name));
  return { name, datatype, shape, value, size: shape.reduce((a, b) => a * b, 1) };
}

/** What a caller gives. The stages keep the state, and a language model needs only its tokens. */
function examplesOf({ inputs, state, generation }: Manifest) {
  const held = new Set(state?.map(({ input }) => input));
  const isGiven = ({ id }: FedPort) =>
    generation ? generation.inputs[id] === "tokens" : !held.has(id);
  return inputs.filter(isGiven).map(exampleOf);
}

function tensorsByCurl({ endpoints }: Deployment, manifest: Manifest): string {
  let following = 0;
  const inputs = examplesOf(manifest).map(({ value, size, ...input }) => {
    if (value || size <= MOST_LISTED)
      return {
        ...input,
        data: Array<unknown>(size).fill(input.datatype === "BOOL" ? !!value : value),
      };
    const length = (size * Number(/\d+/.exec(input.datatype)?.[0] ?? 8)) / 8;
    following += length;
    return { ...input, parameters: { binary_data_size: length } };
  });
  const json = JSON.stringify({ inputs });
  const address = quoted(endpoints.tensors);
  if (!following) return curl(address, BEARER, AS_JSON, `-d ${quoted(json)}`);
  const length = `-H 'Inference-Header-Content-Length: ${new Blob([json]).size}'`;
  const call = curl(
    address,
    BEARER,
    "-H 'Content-Type: application/octet-stream'",
    length,
    "--data-binary @-",
  );
  return `{\n  printf %s ${quoted(json)}\n  head -c ${following} /dev/zero\n} | ${call}`;
}

function tensorsByTriton({ name, endpoints }: Deployment, manifest: Manifest): string {
  const { host, protocol } = new URL(endpoints.tensors);
  const arrays = examplesOf(manifest).map(({ name, datatype, shape, value }) => {
    const dtype = datatype === "BYTES" ? "object" : datatype.replace("FP", "float").toLowerCase();
    return `    ${text(name)}: np.full(${python(shape)}, ${python(value)}, "${dtype}"),`;
  });
  return `import os

import numpy as np
import tritonclient.http as http
from tritonclient.utils import np_to_triton_dtype

arrays = {
${arrays.join("\n")}
}
inputs = []
for name, array in arrays.items():
    inputs.append(http.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
    inputs[-1].set_data_from_numpy(array)
client = http.InferenceServerClient(${text(host)}${protocol === "https:" ? ", ssl=True" : ""})
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
result = client.infer(${text(name)}, inputs, headers=headers)
for output in result.get_response()["outputs"]:
    print(output["name"], result.as_numpy(output["name"]))`;
}

const QUESTION = "Why is the sky blue?";
const BEGINNING = "Once upon a time,";
const MOST_TOKENS = 64;

/** A model without a chat template continues a text. */
export const replyUrl = ({ endpoints }: Deployment, isChat: boolean) =>
  isChat ? endpoints.chat! : new URL("../completions", endpoints.chat!).href;

function replyByCurl(deployment: Deployment, isChat: boolean): string {
  const asked = isChat
    ? { messages: [{ role: "user", content: QUESTION }] }
    : { prompt: BEGINNING };
  const body = JSON.stringify({ model: deployment.name, ...asked, max_tokens: MOST_TOKENS });
  return curl(quoted(replyUrl(deployment, isChat)), BEARER, AS_JSON, `-d ${quoted(body)}`);
}

function replyByOpenAi({ name, endpoints }: Deployment, isChat: boolean): string {
  const asked = isChat
    ? `messages=[{"role": "user", "content": "${QUESTION}"}]`
    : `prompt="${BEGINNING}"`;
  return `import os

from openai import OpenAI

client = OpenAI(base_url=${text(new URL("/v1", endpoints.tensors).href)}, api_key=os.environ["TOKEN"])
stream = client.${isChat ? "chat." : ""}completions.create(
    model=${text(name)},
    ${asked},
    max_tokens=${MOST_TOKENS},
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].${isChat ? 'delta.content or ""' : "text"}, end="", flush=True)`;
}

export interface Snippet {
  title: string;
  code: string;
  /** The Python package that it needs. */
  needs?: string;
}

export function snippetsFor(deployment: Deployment, manifest: Manifest): Snippet[] {
  const { generation, tokenizer } = manifest;
  const isChat = !!generation?.chat_template;
  const triton = {
    title: "tritonclient",
    code: tensorsByTriton(deployment, manifest),
    needs: "tritonclient[http]",
  };
  if (!generation || !tokenizer)
    return [{ title: "curl", code: tensorsByCurl(deployment, manifest) }, triton];
  return [
    { title: "curl", code: replyByCurl(deployment, isChat) },
    { title: "openai", code: replyByOpenAi(deployment, isChat), needs: "openai" },
    triton,
  ];
}
