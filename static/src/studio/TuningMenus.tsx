import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

import { Form } from "../components/basics";
import type { Placement } from "../types";
import { type Draft, toStages } from "./draft";
import { closeMenus, paramsOf } from "./forms";
import { type Targets, TargetSelect } from "./TargetSelect";
import type { Workload } from "./usePlan";

interface Props {
  draft: Draft;
  targets: Targets;
  workload: Workload;
  disabled: boolean;
  onStart: (kind: string, params: object) => void;
}

export function TuningMenus({ draft, targets, workload, disabled, onStart }: Props) {
  const [wanted, setWanted] = useState<number>();
  const [picked, setPicked] = useState<Record<string, Placement>>({});
  const count = wanted ?? Math.max(2, draft.targets.length);
  const form = (
    kind: string,
    label: string,
    more: (values: FormData) => object,
    fields: ComponentChildren,
  ) => (
    <Form class="stack" onSubmit={(values) => (closeMenus(), onStart(kind, more(values)))}>
      {fields}
      <button class={kind === "autosplit" ? "primary" : ""} disabled={disabled}>
        {label}
      </button>
    </Form>
  );
  const check = (name: string, label: string, value?: number) => (
    <label class="row">
      <input type="checkbox" name={name} value={value ?? "on"} /> {label}
    </label>
  );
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
    ...workload,
    targets: values.getAll("targets"),
    pin: values.getAll("pin").map((cut) =>
      toStages(draft)
        .slice(0, Number(cut) + 1)
        .flatMap(({ nodes }) => nodes),
    ),
  });
  return (
    <details name="menu" class="popover">
      <summary class="button">Auto-split ▾</summary>
      <div class="menu wide card stack">
        {form(
          "autosplit",
          "Find the best split",
          searching,
          <div class="fields">
            <label class="field">
              Stages
              <input
                name="stages"
                type="number"
                min={1}
                max={16}
                value={count}
                onInput={(event) =>
                  setWanted(Math.min(16, Number(event.currentTarget.value)) || undefined)
                }
              />
            </label>
            <label class="field">
              Aim for
              <select name="objective">
                <option value="throughput">Highest throughput</option>
                <option value="latency">Lowest latency</option>
              </select>
            </label>
            {Array.from({ length: count }, (_, index) =>
              select(
                "targets",
                `Stage ${index + 1} runs on`,
                draft.targets[index] ?? draft.targets.at(-1)!,
              ),
            )}
            {check("profile", "Profile the targets first")}
            {!workload.training && check("measure", "Measure the best few")}
            {check("keep_tied", "Keep tied nodes together")}
            {draft.cuts.map((_, cut) => check("pin", `Keep split ${cut + 1}`, cut))}
          </div>,
        )}
        <details>
          <summary>Offload to an accelerator or a lower precision</summary>
          {form(
            "offload",
            "Propose segments",
            paramsOf,
            <div class="fields">
              {select("accelerator", "Offload to", {
                target: (
                  targets.builtin.find(({ name }) => name === "litert") ?? targets.builtin[0]!
                ).name,
              })}
              {select("fallback", "Leave the rest on", draft.targets[0]!)}
              <label class="field">
                Fewest nodes in a segment
                <input name="min_segment" type="number" min={1} placeholder="3" />
              </label>
              <label class="field">
                Nodes or ops to keep off
                <input name="exclude" placeholder="None" />
              </label>
            </div>,
          )}
        </details>
        {form(
          "profile",
          "Profile this plan's targets, for better estimates",
          () => ({ ...workload, refresh: true }),
          null,
        )}
      </div>
    </details>
  );
}
