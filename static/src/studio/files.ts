/** Files that the studio writes and reads in the browser. */
import { type Draft, toStages } from "./draft";

const PLAN_VERSION = 1;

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

/** The stages of a plan file. The server checks them. */
export async function readPlan(file: File): Promise<unknown> {
  const parsed = await file
    .text()
    .then((text) => JSON.parse(text) as { version?: number; stages?: unknown } | null)
    .catch(() => Promise.reject(new Error(`“${file.name}” is not a plan: it is not JSON.`)));
  if ((parsed?.version ?? PLAN_VERSION) !== PLAN_VERSION)
    throw new Error("The plan is from a newer version of Stagecut. Upgrade Stagecut.");
  return parsed?.stages ?? parsed;
}

/** Empties the input, so that choosing the same file again counts as a change. */
export function takeFile(input: HTMLInputElement): File | undefined {
  const file = input.files?.[0];
  input.value = "";
  return file;
}
