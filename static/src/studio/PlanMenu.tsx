import { api } from "../api";
import { RowActions } from "../components/RowActions";
import type { Model, Plan } from "../types";
import { toStages } from "./draft";
import { closeMenus, Menu } from "./Menu";
import type { Editor } from "./usePlan";

interface Props {
  model: Model;
  plans: Plan[];
  plan: Plan;
  editor: Editor;
  run: (work: () => Promise<unknown>) => void;
}

export function PlanMenu({ model, plans, plan, editor, run }: Props) {
  const open = (id: number | string) => editor.save().then(() => location.assign(`?plan=${id}`));
  const create = (fields: object) =>
    api<Plan>("POST", "plans/", { model: model.id, ...fields }).then((made) => open(made.id));
  const link = `${location.origin}${location.pathname}?plan=${plan.id}`;
  // The clipboard is only there on secure origins.
  const copyLink = async () => {
    if (!window.isSecureContext) throw new Error(`Copy the link from here: ${link}`);
    await navigator.clipboard.writeText(link);
  };
  const stages = () => toStages(editor.draft);
  const importFile = async (file: File) => {
    const parsed = await file
      .text()
      .then((text) => JSON.parse(text) as Partial<Plan> & { version?: number })
      .catch(() => Promise.reject(new Error(`“${file.name}” is not a plan: it is not JSON.`)));
    if ((parsed.version ?? 1) !== 1) throw new Error("The plan is from a later Stagecut. Upgrade.");
    await create({ name: file.name.slice(0, 200), stages: parsed.stages ?? parsed });
  };
  return (
    <>
      <select
        aria-label="Plan"
        value={plan.id}
        onChange={({ currentTarget: { value } }) => run(() => open(value))}
      >
        {plans.map((option) => (
          <option value={option.id}>{option.name}</option>
        ))}
      </select>
      {!model.read_only && (
        <Menu text="⋯" label="Plan actions" class="list">
          <button class="quiet" onClick={() => run(() => create({ cuts: [] }))}>
            New plan
          </button>
          <button
            class="quiet"
            onClick={() =>
              run(() => create({ name: `${plan.name.slice(0, 190)} copy`, stages: stages() }))
            }
          >
            Duplicate
          </button>
          <button
            class="quiet"
            title="It opens for you, and for those you have shared the model with"
            onClick={() => run(() => copyLink().then(closeMenus))}
          >
            Copy link
          </button>
          <a class="button quiet" href={`/api/v1/plans/${plan.id}/`} download="plan.json">
            Export
          </a>
          <label class="button quiet">
            Import
            <input
              class="visually-hidden"
              type="file"
              onChange={({ currentTarget: { files } }) => run(() => importFile(files![0]!))}
            />
          </label>
          <RowActions
            path={`plans/${plan.id}/`}
            name={plan.name}
            onChange={() => location.reload()}
          />
        </Menu>
      )}
    </>
  );
}
