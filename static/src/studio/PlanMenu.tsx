import { useEffect } from "preact/hooks";

import { leave, type useAction } from "../actions";
import { api } from "../api";
import { DownloadModel } from "../components/DownloadModel";
import { RowActions } from "../components/RowActions";
import type { Model, Plan, WrittenPlan } from "../types";
import { toStages } from "./draft";
import { exportPlan, readPlan, takeFile } from "./files";
import { closeMenus, Menu } from "./Menu";
import type { Editor } from "./usePlan";

interface Props {
  model: Model;
  plans: Plan[];
  plan: Plan;
  editor: Editor;
  action: ReturnType<typeof useAction>;
  /** Reads the list of plans again, and gives it. */
  refresh: () => Promise<Plan[]>;
}

export function PlanMenu({ model, plans, plan, editor, action, refresh }: Props) {
  const { save, abandon } = editor.saving;
  // Whoever edits the plan has moved on from what failed.
  useEffect(action.clearError, [editor.committed]);
  // Errors appear under the toolbar, where an open menu would cover them.
  const run = (work: () => Promise<unknown>) => (closeMenus(), action.run(work));
  const open = (id: number | string, more = "") => save().then(() => leave(`?plan=${id}${more}`));
  const create = (fields: { name?: string; cuts?: string[]; stages?: unknown }) =>
    editor.whileLocked(async () => {
      await save();
      const made = await api<WrittenPlan>("POST", "plans/", {
        model: model.id,
        ...editor.saving.workload,
        ...fields,
      });
      await open(made.id, made.notes ? "&moved=1" : "");
    });
  const duplicate = () =>
    create({ name: `${plan.name.slice(0, 190)} copy`, stages: toStages(editor.draft) });
  const importFile = (file: File) =>
    readPlan(file)
      .then((stages) => create({ name: file.name.slice(0, 200), stages }))
      .catch(({ message }: Error) => {
        throw new Error(`“${file.name}” was not imported. ${message}`);
      });
  const link = `${location.origin}${location.pathname}?plan=${plan.id}`;
  // The clipboard is only there on secure origins.
  const copyLink = async () => {
    if (!window.isSecureContext) throw new Error(`Copy the link from here: ${link}`);
    await navigator.clipboard.writeText(link);
  };
  const afterRenameOrDelete = async () => {
    if ((await refresh()).some(({ id }) => id === plan.id)) return void setTimeout(closeMenus);
    abandon();
    await leave(location.pathname);
  };
  return (
    <>
      <select
        aria-label="Plan"
        value={plan.id}
        disabled={action.busy}
        onChange={({ currentTarget: { value } }) => run(() => open(value))}
      >
        {(plans.includes(plan) ? plans : [plan, ...plans]).map((option) => (
          <option key={option.id} value={option.id}>
            {option.name}
          </option>
        ))}
      </select>
      <Menu text="⋯" label="Plan actions" class="list">
        <fieldset class="contents" disabled={action.busy}>
          {!model.read_only && (
            <>
              <button class="quiet" onClick={() => run(() => create({ cuts: [] }))}>
                New plan
              </button>
              <button class="quiet" onClick={() => run(duplicate)}>
                Duplicate
              </button>
            </>
          )}
          <button
            class="quiet"
            title="It opens for the model's owner, and for those it is shared with"
            disabled={editor.previewing}
            onClick={() => run(copyLink)}
          >
            Copy link
          </button>
          <button
            class="quiet"
            title="Download the plan as you see it, as plan.json"
            onClick={() => (exportPlan(plan.name, editor.draft), closeMenus())}
          >
            Export
          </button>
          {!model.read_only && (
            <>
              <label class="button quiet">
                Import
                <input
                  class="visually-hidden"
                  type="file"
                  onChange={({ currentTarget }) => {
                    const file = takeFile(currentTarget);
                    if (file) run(() => importFile(file));
                  }}
                />
              </label>
              <RowActions
                path={`plans/${plan.id}/`}
                name={plan.name}
                disabled={editor.previewing}
                onChange={afterRenameOrDelete}
              />
            </>
          )}
          <DownloadModel model={model} text="Download the model" />
        </fieldset>
      </Menu>
    </>
  );
}
