import { leave, useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import type { Model, Plan } from "../types";
import { toStages } from "./draft";
import { exportPlan } from "./files";
import type { Editor } from "./usePlan";

export function PreviewNotice({ editor, onClose }: { editor: Editor; onClose: () => void }) {
  const { draft, committed } = editor;
  const dropsTransfer = committed.cutIds.some(
    (id, cut) => committed.transfers[cut] && !draft.cutIds.includes(id),
  );
  return (
    <section class="notice preview row" aria-label="Preview">
      <span class="grow">
        <strong>This is a preview, and your plan is unchanged.</strong> Apply it to edit or run it.
        {draft.keepsTransfers &&
          " Splits that stay keep their float16 or int8, which the job's own figures leave out."}
        {dropsTransfer && " A split in float16 or int8 is gone, and that choice with it."}
      </span>
      <button class="primary" onClick={() => (editor.applyPreview(), onClose())}>
        Apply this preview
      </button>
      <button onClick={onClose}>Discard</button>
    </section>
  );
}

interface Props {
  model: Model;
  plan: Plan;
  editor: Editor;
}

/** Says what has happened to the stored plan, and offers ways on that lose neither side. */
export function ConflictNotice({ model, plan, editor }: Props) {
  const { run, error, busy } = useAction();
  const { conflict, abandon } = editor.saving;
  if (!conflict) return null;
  const go = (url: string) => (abandon(), leave(url));
  const saveAsNew = async () => {
    const name = conflict.kind === "changed" ? `${plan.name.slice(0, 190)} (mine)` : plan.name;
    const stages = toStages(editor.draft);
    const made = await api<Plan>("POST", "plans/", {
      model: model.id,
      name,
      stages,
      ...editor.saving.workload,
    });
    await go(`?plan=${made.id}`);
  };
  const keepAsNew = () => editor.whileLocked(saveAsNew);
  const choice = (label: string, act: () => unknown) => (
    <button key={label} disabled={busy} onClick={() => run(async () => await act())}>
      {label}
    </button>
  );
  const ownersChoice: typeof choice = (label, act) =>
    model.read_only ? <></> : choice(label, act);

  let text, choices;
  if (conflict.kind === "changed") {
    text = model.read_only
      ? `${model.owner} has changed this plan since you opened it.`
      : "This plan was changed elsewhere, such as in another tab. Nothing is saved or run until " +
        "you choose. After loading or overwriting, Undo brings back the other.";
    choices = [
      choice("Load theirs", () => editor.loadTheirs(conflict.theirs)),
      ownersChoice("Keep mine as a new plan", keepAsNew),
      ownersChoice("Overwrite theirs", () => editor.overwrite(conflict.theirs)),
    ];
  } else if (conflict.kind === "deleted") {
    text = "This plan has been deleted elsewhere. What you see is only in this tab.";
    choices = [
      ownersChoice("Keep mine as a new plan", keepAsNew),
      choice("Drop it and open another", () => go(location.pathname)),
    ];
  } else {
    const fate = model.read_only ? "deleted, or is no longer shared with you" : "deleted elsewhere";
    text = `This model has been ${fate}. The plan that you see is only in this tab.`;
    choices = [
      choice("Export the plan", () => exportPlan(plan.name, editor.draft)),
      choice("Go to the library", () => go("/")),
    ];
  }
  return (
    <>
      <div class="notice warning row" role="alert">
        <span class="grow">{text}</span>
        {!editor.previewing && choices}
      </div>
      <ErrorNotice error={error} />
    </>
  );
}
