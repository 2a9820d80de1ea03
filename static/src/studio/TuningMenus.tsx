import { useState } from "preact/hooks";

import { Advanced, Check, Choice, Field, NumberField } from "../components/fields";
import type { Placement } from "../types";
import { type Draft, toStages } from "./draft";
import { JobForm, type Launcher, paramsOf } from "./JobForm";
import { Menu } from "./Menu";
import { type Targets, TargetSelect } from "./TargetSelect";
import type { Workload } from "./usePlan";

const MOST_STAGES = 16;

interface Props {
  draft: Draft;
  targets: Targets;
  workload: Workload;
  launcher: Launcher;
}

export function TuningMenus({ draft, targets, workload, launcher }: Props) {
  const [wanted, setWanted] = useState<string>();
  const [picked, setPicked] = useState<Record<string, Placement>>({});
  const typed = wanted ?? String(Math.max(2, draft.targets.length));
  const count = Math.min(MOST_STAGES, Math.max(1, Math.floor(Number(typed))));
  const purpose = { batch_size: workload.batch_size, training: workload.training };
  const select = (name: string, label: string, initial: Placement) => (
    <label class="field">
      {label}
      <TargetSelect
        name={name}
        targets={targets}
        placement={picked[label] ?? initial}
        onPick={(own) => setPicked({ ...picked, [label]: own })}
      />
    </label>
  );
  const searching = (values: FormData) => ({
    ...paramsOf(values),
    ...purpose,
    targets: values.getAll("targets"),
    pin: values.getAll("pin").map((cut) =>
      toStages(draft)
        .slice(0, Number(cut) + 1)
        .flatMap(({ nodes }) => nodes),
    ),
  });
  const accelerator = targets.builtin.find(({ name }) => name === "litert") ?? targets.builtin[0]!;
  return (
    <Menu text="Auto-split ▾">
      <JobForm
        kind="autosplit"
        label="Find the best split"
        launcher={launcher}
        toParams={searching}
      >
        <div class="fields">
          <label class="field">
            Stages
            <input
              name="stages"
              type="number"
              min={1}
              max={MOST_STAGES}
              value={typed}
              onInput={(event) => setWanted(event.currentTarget.value)}
            />
          </label>
          <Choice
            name="objective"
            label="Aim for"
            options={{ throughput: "Highest throughput", latency: "Lowest latency" }}
          />
          {Array.from({ length: count }, (_, index) =>
            select(
              "targets",
              `Stage ${index + 1} runs on`,
              draft.targets[index] ?? draft.targets.at(-1)!,
            ),
          )}
        </div>
        <Advanced>
          <Check name="profile" label="Profile the targets first" />
          {!workload.training && <Check name="measure" label="Measure the best few" />}
          <Check name="keep_tied" label="Keep tied nodes together" />
          {draft.cuts.map((_, cut) => (
            <Check name="pin" label={`Keep split ${cut + 1}`} value={cut} />
          ))}
          <NumberField name="seconds" label="Seconds to search" placeholder="10" />
        </Advanced>
      </JobForm>
      <details class="section">
        <summary>Offload to an accelerator or a lower precision</summary>
        <JobForm kind="offload" label="Propose segments" launcher={launcher} secondary>
          <div class="fields">
            {select("accelerator", "Offload to", { target: accelerator.name })}
            {select("fallback", "Leave the rest on", draft.targets[0]!)}
            <NumberField name="min_segment" label="Fewest nodes in a segment" placeholder="3" />
            <Field name="exclude" label="Nodes or ops to keep off" placeholder="None" />
          </div>
        </JobForm>
      </details>
      <details class="section">
        <summary>Profile, for better estimates</summary>
        <JobForm
          kind="profile"
          label="Profile this plan's targets"
          launcher={launcher}
          toParams={() => ({ ...purpose, refresh: true })}
          secondary
        />
      </details>
    </Menu>
  );
}
