/** Files that the studio writes and reads in the browser. */
import { bytes } from "../format";
import { type Draft, toStages } from "./draft";

const PLAN_VERSION = 1;
/** What the server takes in one request. */
const MOST_PLAN_BYTES = 32 * 1024 ** 2;

export function download(name: string, text: string, type: string) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** From the screen and not from the server, where the plan may be older or another tab's. */
export function exportPlan(name: string, draft: Draft) {
  const plan = { version: PLAN_VERSION, name, stages: toStages(draft) };
  download("plan.json", JSON.stringify(plan, null, 2), "application/json");
}

/** What a file holds. The server says whether that is a plan, and one for this model. */
export async function readPlan(file: File): Promise<unknown> {
  const refusal = (reason: string) =>
    new Error(`This is not a plan: ${reason}. Give a file that was exported from the studio.`);
  if (file.size > MOST_PLAN_BYTES) throw refusal(`at ${bytes(file.size)}, it is far too large`);
  const text = await textOfFile(file);
  if (!text.trim()) throw refusal("it is empty");
  try {
    return JSON.parse(text);
  } catch {
    throw refusal("it is not JSON");
  }
}

/** Unlike `file.text()`, this follows a byte-order mark, as Windows' tools write one. */
function textOfFile(file: File): Promise<string> {
  const reader = new FileReader();
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(new Error("The file cannot be read. Choose it again."));
    reader.readAsText(file);
  });
}

/** Empties the input, so that choosing the same file again counts as a change. */
export function takeFile(input: HTMLInputElement): File | undefined {
  const file = input.files?.[0];
  input.value = "";
  return file;
}
