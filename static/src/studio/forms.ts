import { textOf } from "../components/basics";

const LISTS = ["loss", "loss_weights", "metrics", "freeze", "sweep", "exclude"];

/** `a, b` is a list, and `out1=a, out2=b` goes by output. */
function listOrByOutput(text: string) {
  const pairs = text.split(",").map((part) => part.split("=").map((piece) => piece.trim()));
  if (!text.includes("=")) return pairs.map(([value]) => value);
  return Object.fromEntries(pairs.map(([name, value]) => [name!, value ?? ""]));
}

/** The fields that are filled in. The server reads numbers and ticks from their text. */
export function paramsOf(values: FormData): Record<string, unknown> {
  const filled = [...values.keys()]
    .map((name) => [name, textOf(values, name)] as const)
    .filter(([, text]) => text);
  return Object.fromEntries(
    filled.map(([name, text]) => [name, LISTS.includes(name) ? listOrByOutput(text) : text]),
  );
}

export function closeMenus() {
  document.querySelector("details[name=menu][open]")?.removeAttribute("open");
}
