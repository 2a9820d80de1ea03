import { useState } from "preact/hooks";

import { Advanced, NumberField, OnlyIf } from "../components/fields";
import { fieldFor } from "../components/OptionField";
import { OPTIONS } from "../options";
import type { Placement } from "../types";
import { type Draft, nodesBefore } from "./draft";
import { JobForm, type Launcher } from "./JobForm";
import { HERE, MachineTicks } from "./MachineTicks";
import { MaxErrorField } from "./MaxErrorField";
import { Menu } from "./Menu";
import { KeepTicks } from "./PlanTicks";
import type { Targets } from "./targets";
import { TargetSelect } from "./TargetSelect";
import { conversationsOf, type Workload } from "./useWorkload";

const MOST_STAGES = 16;
const SearchField = fieldFor("autosplit");
const OffloadField = fieldFor("offload");

interface Props {
  draft: Draft;
  targets: Targets;
  workload: Workload;
  generates: boolean;
  launcher: Launcher;
}

interface TargetChoice {
  label: string;
  placement: Placement;
}

export function TuningMenus(props: Props) {
  const { draft, targets, workload, generates, launcher } = props;
  const [wanted, setWanted] = useState<string>();
  const [picked, setPicked] = useState<Record<string, Placement>>({});
  const [ticked, setTicked] = useState<string[]>([]);
  // One may have been removed since it was ticked.
  const joined = targets.machines.filter(({ state }) => state !== "waiting");
  const offered = joined.length ? [...joined.map(({ name }) => name), HERE] : [];
  const machines = offered.filter((name) => ticked.includes(name));
  const chooses = machines.length > 0;
  const typed = wanted ?? String(Math.max(2, draft.targets.length));
  const count = Math.min(MOST_STAGES, Math.max(1, Math.floor(Number(typed))));
  const purpose = { batch_size: workload.batch_size, training: workload.training };
  const conversations = conversationsOf(workload);
  const accelerator = targets.builtin.find(({ name }) => name === "litert") ?? targets.builtin[0]!;
  const choice = (label: string, initial: Placement): TargetChoice => ({
    label,
    placement: picked[label] ?? initial,
  });
  const stages = Array.from({ length: count }, (_, index) =>
    choice(`Stage ${index + 1} runs on`, draft.targets[index] ?? draft.targets.at(-1)!),
  );
  const offloadTo = choice(OPTIONS.offload.accelerator.label, { target: accelerator.name });
  const fallback = choice(OPTIONS.offload.fallback.label, draft.targets[0]!);
  const runtime = choice("Runtime on each", { target: draft.targets[0]!.target });
  const select = ({ label, placement }: TargetChoice, from = targets, inPlan = draft.targets) => (
    <label class="field">
      {label}
      <TargetSelect
        targets={from}
        inPlan={inPlan}
        placement={placement}
        onPick={(chosen) => setPicked({ ...picked, [label]: chosen })}
      />
    </label>
  );
  const offloading = () => ({
    ...conversations,
    batch_size: workload.batch_size,
    accelerator: offloadTo.placement,
    fallback: fallback.placement,
  });
  const searching = (values: FormData) => ({
    ...purpose,
    ...conversations,
    targets: (chooses ? [runtime] : stages).map(({ placement }) => placement),
    machines: chooses ? machines : undefined,
    pin: values.getAll("pin").map((cut) => nodesBefore(draft, Number(cut))),
  });
  const purposeNote = (training: boolean) =>
    generates ? (
      <p class="muted">For the context and streams in the plan's panel.</p>
    ) : (
      <p class="muted">
        For {training ? "training" : "inference"} in batches of {workload.batch_size}. The batch
        size is set in the plan's panel.
      </p>
    );
  return (
    <Menu text="Auto-split ▾">
      <JobForm kind="autosplit" label="Find the best split" launcher={launcher} extra={searching}>
        <MachineTicks machines={joined} ticked={machines} onChange={setTicked} />
        <div class="fields">
          <OnlyIf applies={!chooses}>
            <label class="field">
              {OPTIONS.autosplit.stages.label}
              <input
                name="stages"
                type="number"
                min={1}
                max={MOST_STAGES}
                value={typed}
                required
                onInput={(event) => setWanted(event.currentTarget.value)}
              />
            </label>
          </OnlyIf>
          {chooses && (
            <NumberField name="stages" label="Most stages" placeholder="Any" min={1} step={1} />
          )}
          <SearchField name="objective" />
          {chooses
            ? select(runtime, { ...targets, saved: [], machines: [] }, [])
            : stages.map((stage) => select(stage))}
        </div>
        {purposeNote(workload.training)}
        {generates && !chooses && (
          <p class="muted">
            On <a href="/targets/">targets with a memory limit</a>, it says whether the model fits,
            at what context, and which stages need int8.
          </p>
        )}
        <Advanced>
          <SearchField name="profile" />
          <OnlyIf applies={!workload.training && !generates}>
            <SearchField name="measure" />
          </OnlyIf>
          <OnlyIf applies={!workload.training}>
            <MaxErrorField kind="autosplit" />
          </OnlyIf>
          <SearchField name="margin" />
          <SearchField name="keep_tied" />
          <KeepTicks draft={draft} />
          {!generates && <SearchField name="seconds" />}
        </Advanced>
      </JobForm>
      <details class="section">
        <summary>Offload to an accelerator or a lower precision</summary>
        <JobForm
          kind="offload"
          label="Propose segments"
          launcher={launcher}
          extra={offloading}
          secondary
        >
          <div class="fields">
            {select(offloadTo)}
            {select(fallback)}
            <OffloadField name="min_segment" />
            <OffloadField name="exclude" />
          </div>
          {purposeNote(false)}
        </JobForm>
      </details>
      <details class="section">
        <summary>Profile, for better estimates</summary>
        <JobForm
          kind="profile"
          label="Profile this plan's targets"
          launcher={launcher}
          extra={() => ({ ...purpose, targets: draft.targets, refresh: true })}
          secondary
        >
          {generates ? (
            <p class="muted">Times a new token and a prompt.</p>
          ) : (
            purposeNote(workload.training)
          )}
        </JobForm>
      </details>
    </Menu>
  );
}
