/** What the forms call options and their values, and the server's messages in those words. */

import { capitalised } from "./format";
import { OPTIONS } from "./options";

export type Kind = keyof typeof OPTIONS;
export type OptionName<K extends Kind> = keyof (typeof OPTIONS)[K] & string;
type AnyOptionName = { [K in Kind]: OptionName<K> }[Kind];

export interface Option {
  label?: string;
  type?: string;
  default?: string | number | boolean;
  choices?: readonly string[];
  min?: number;
  max?: number;
}

export const optionsOf = (kind: Kind): Record<string, Option | undefined> => OPTIONS[kind];

/** The fields of forms that start no job. */
export const LABELS = {
  name: "Name",
  file: "File",
  weights: "Weights file",
  input_shapes: "Input shapes",
  dims: "Dimensions",
  classes: "Class names",
  columns: "Feature columns",
  pixels: "Pixel scaling",
  pixel_mean: "Pixel mean",
  pixel_std: "Pixel divisor",
  resize: "Resizing",
  tokenizer: "Tokenizer",
  signature: "Signature",
  outputs: "Outputs",
  add: "User names",
  remove: "User names",
  expires_at: "It expires",
  target: "Runtime, precision and device",
  threads: "Threads",
  memory_limit: "Memory limit",
  slowdown: "Times slower than the worker",
  link: "Link",
  bandwidth_mbps: "Bandwidth in Mbit/s",
  latency_ms: "One-way latency in ms",
  resource: "Ray resource, to run elsewhere",
  machine_name: "Machine",
};

/** For the values that are not simply shown with a capital. */
export const VALUE_LABELS: Partial<Record<AnyOptionName, Record<string, string>>> = {
  baselines: { all: "All baselines", unsplit: "Unsplit only (quicker)" },
  by: { columns: "Output columns", inner: "Inner dimension" },
  class_folders: { outer: "The outer ones", inner: "The inner ones" },
  decimal: { point: "Point: 1.5", comma: "Comma: 1,5" },
  header: { true: "The first row is a header", false: "No header" },
  objective: { throughput: "Highest throughput", latency: "Lowest latency" },
  partition: { iid: "Evenly", dirichlet: "With a label skew" },
  pixels: {
    raw: "As they are: 0 to 255",
    unit: "0 to 1",
    signed: "-1 to 1, as for MobileNet and Inception",
    imagenet: "ImageNet's mean and spread, as in PyTorch",
    caffe: "BGR minus its mean, as for ResNet50 and VGG",
    standardised: "Each picture to zero mean and unit spread",
  },
  resize: { stretch: "Stretch to the model's size", crop: "Keep the proportions, and crop" },
  schedule: { "1f1b": "1F1B", gpipe: "GPipe" },
  server_optimizer: { sgd: "SGD" },
};

export const valueLabel = (name: string, value: string) =>
  VALUE_LABELS[name as AnyOptionName]?.[value] ?? capitalised(value);

/** Kinds of job may each have their own label for a name, such as `seconds`. */
function findOption(name: string, kind?: string): Option | undefined {
  if (Object.hasOwn(LABELS, name)) return { label: LABELS[name as keyof typeof LABELS] };
  const forms = [kind, ...Object.keys(OPTIONS)].map((each) => optionsOf(each as Kind) ?? {});
  return forms.find((options) => Object.hasOwn(options, name))?.[name];
}

export const labelOf = (name: string, kind?: string) => findOption(name, kind)?.label;

/** Either a user's own name, which messages put in quotes, or `key` or `key=<json>`. */
const MENTION = /(?<!\w)'.*?'(?!\w)|“.*?”|`(\w+)(?:=([^`]+))?`/g;

function valueText(name: string, option: Option, json: string): string {
  // Input shapes come by name, and their form takes only the sizes.
  const text = json.replace(/^\{.*: \[(.*)\]\}$/, (_, sizes: string) => sizes || "scalar");
  const plain = text.replace(/^"(.*)"$/, "$1");
  return option.choices || option.type === "boolean" ? valueLabel(name, plain) : plain;
}

function reword(message: string, kind?: string): string {
  return message.replace(MENTION, (mention, name?: string, json?: string) => {
    const option = name && findOption(name, kind);
    if (!option) return mention;
    return json ? `“${option.label}: ${valueText(name, option, json)}”` : `“${option.label}”`;
  });
}

/** The keys under which the server sends sentences, and those under which it sends users' data. */
const SENTENCES =
  /^(advice|conflict|detail|error|failure|message|notes|reason|repairs|summary|warning)$/;
const USERS_DATA = /^(attrs|dims|params|preview|processing)$/;

/** Whatever the server sent, with each option that its sentences name under its form's label. */
export function withLabels<T>(sent: T, kind?: string): T {
  const visit = (value: unknown, key: string, jobKind?: string): unknown => {
    if (typeof value === "string") return SENTENCES.test(key) ? reword(value, jobKind) : value;
    if (!value || typeof value !== "object" || USERS_DATA.test(key)) return value;
    if (Array.isArray(value)) return value.map((item) => visit(item, key, jobKind));
    const within = jobKind ?? (value as { kind?: string }).kind;
    const entries = Object.entries(value).map(([name, item]) => [name, visit(item, name, within)]);
    return Object.fromEntries(entries);
  };
  return visit(sent, "", kind) as T;
}
