/** What a job ran, in words. */
import { bytes, figure, namedShapes, plural, shorten, some } from "../format";
import { type Kind, labelOf, optionsOf, VALUE_LABELS } from "../labels";
import type { JobStage, JobSummary, Machine } from "../types";

type Placed = Pick<JobStage, "target" | "custom">;

/** As a job's options keep it: the runtime beside its machine's settings. */
export type StoredTarget = Machine & { target: string };

const isStoredTarget = (value: unknown): value is StoredTarget =>
  ["name", "target", "slowdown"].every((key) => key in Object(value));

/** With all its settings, since a saved target may have had others under the same name. */
export function targetText({ target, custom }: Placed): string {
  if (!custom) return target;
  const settings = [
    custom.machine_name && `on ${custom.machine_name}`,
    custom.resource && `on ${custom.resource}`,
    custom.threads && plural(custom.threads, "thread"),
    custom.memory_limit && bytes(custom.memory_limit),
    custom.slowdown !== 1 && `${figure(custom.slowdown)} × slower`,
    custom.bandwidth_mbps && `${figure(custom.bandwidth_mbps)} Mbit/s`,
    custom.latency_ms && `${figure(custom.latency_ms)} ms`,
  ].filter(Boolean);
  const all = [target, ...settings].join(", ");
  // One that was never saved is named after its settings.
  const isNamed = custom.name.split(/,| on /)[0] !== target;
  if (isNamed) return `${custom.name} (${all})`;
  return settings.length ? `${target} (${settings.join(", ")})` : target;
}

export const cutText = ({ cut, transfer }: JobStage) =>
  `${cut}${transfer ? ` (sent as ${transfer})` : ""}`;

export const cutsOf = ({ setup }: JobSummary) => setup.stages.slice(0, -1).map(cutText);

export function valueText(name: string, value: unknown): string {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) {
    // A cut to keep is all the nodes before it.
    const items = value.map((item: unknown) => (Array.isArray(item) ? item.slice(-1) : item));
    const texts = items.map((item) => valueText(name, item));
    return some(texts, 8);
  }
  if (isStoredTarget(value)) return targetText({ target: value.target, custom: value });
  if (typeof value !== "string") return shorten(JSON.stringify(value), 80);
  return VALUE_LABELS[name as keyof typeof VALUE_LABELS]?.[value] ?? value;
}

/** What the job had for an option, even by default. Undefined if its kind has no such option. */
export function optionText({ kind, setup }: JobSummary, name: string): string | undefined {
  if (name in setup.options) return valueText(name, setup.options[name]);
  const option = optionsOf(kind as Kind)?.[name];
  if (!option) return undefined;
  if ("preset" in setup.options) return "the preset's";
  return option.default === undefined ? "default" : `${valueText(name, option.default)} (default)`;
}

/** Its data sets, and then the options that differ from the defaults, each with its label. */
export function choicesOf(job: JobSummary & { input_shapes?: Record<string, number[]> }) {
  const { kind, setup } = job;
  const label = (name: string) => labelOf(name, kind) ?? name;
  const data = kind === "read_data" ? [] : Object.entries(setup.data);
  const choices: [string, string][] = [
    ...data.map(([name, set]): [string, string] => [label(name), set]),
    ...Object.entries(setup.options).map(([name, value]): [string, string] => [
      label(name),
      valueText(name, value),
    ]),
    ["Input shapes", namedShapes(job.input_shapes ?? {})],
  ];
  return choices.filter(([, text]) => text);
}
