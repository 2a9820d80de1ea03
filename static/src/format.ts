const significant = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const figure = (value: number) => significant.format(value);

function scaled(value: number, units: string[]): string {
  const step = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(value, 1) / 0.9995) / 3));
  return `${figure(value / 1000 ** step)}${units[step]}`;
}

export const count = (value: number) => scaled(value, ["", " K", " M", " G", " T"]);
export const bytes = (value: number) => scaled(value, [" B", " kB", " MB", " GB"]);
export const milliseconds = (value: number) => `${figure(value)} ms`;
export const small = (value: number | null) =>
  value === null ? "–" : value === 0 ? "0" : value.toExponential(1);
export const plural = (n: number, noun: string) =>
  `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const capitalised = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);
export const moment = (iso: string) =>
  new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function shape(sizes: (number | null)[] | null): string {
  if (sizes === null) return "unknown shape";
  return sizes.length ? sizes.map((size) => size ?? "?").join(" × ") : "scalar";
}

export function duration(seconds: number | null): string {
  if (seconds === null) return "";
  return seconds < 90 ? `${seconds.toFixed(1)} s` : `${figure(seconds / 60)} min`;
}

/** Keeps the end, which is what tells `block1/conv` from `block1/norm`. */
export const shorten = (text: string, most: number) =>
  text.length > most ? `…${text.slice(1 - most)}` : text;

export const percent = (fraction: number) => `${(100 * fraction).toFixed(1)}%`;

/** Plotly reads a few HTML tags in labels, and names come from model files. */
export const chartText = (name: string) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

const KINDS: Record<string, string> = {
  autosplit: "Auto-split",
  generate: "Chat",
  read_data: "Read data",
  try: "Try it",
};
export const kindName = (kind: string) => KINDS[kind] ?? capitalised(kind);

/** Results of the first release do not say, and all rest on generated samples. */
export const samplesOf = (result: { sample_kind?: string }) =>
  `${result.sample_kind ?? "generated"} samples`;

export const cores = (stage: { cores: number[]; machine?: string }) =>
  stage.cores.join(", ") + (stage.machine ? ` on ${stage.machine}` : "");
export const some = (names: string[], most = 3) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");

export const namedShapes = (shapes: Record<string, number[]>) =>
  Object.entries(shapes)
    .map(([name, sizes]) => `${name} ${shape(sizes)}`)
    .join(", ");
