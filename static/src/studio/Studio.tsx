import { useEffect, useMemo, useState } from "preact/hooks";

import { api } from "../api";
import { ErrorNotice, Form, textOf } from "../components/basics";
import { count, plural } from "../format";
import { useAction, useQuery } from "../hooks";
import type { Graph, Job, Model, Plan } from "../types";
import { crossingBytes, fromStages } from "./draft";
import { GraphView } from "./GraphView";
import { JobButtons } from "./JobButtons";
import { JobDrawer } from "./JobDrawer";
import { ModelNotices } from "./ModelNotices";
import { NodeDetails } from "./NodeDetails";
import { PlanMenu } from "./PlanMenu";
import { Ribbon } from "./Ribbon";
import { StagePanel } from "./StagePanel";
import type { Targets } from "./TargetSelect";
import { TuningMenus } from "./TuningMenus";
import { useEstimate, usePlan } from "./usePlan";

interface Props {
  model: Model;
  graph: Graph;
  plans: Plan[];
  targets: Targets;
  onImport: (model: Model) => void;
}

export function Studio({ model, graph, plans, targets, onImport }: Props) {
  const [planId] = useQuery("plan");
  const [jobId, setJobId] = useQuery("job");
  const plan = plans.find(({ id }) => id === Number(planId)) ?? plans[0]!;
  const editor = usePlan(graph, plan);
  const { draft } = editor;
  const [workload, setWorkload] = useState({ batch_size: 1, training: false });
  const estimate = useEstimate(model.id, draft, workload);
  const crossing = useMemo(() => crossingBytes(draft.order), [draft.order]);
  const [selected, setSelected] = useState<string>();
  const [focus, setFocus] = useState<{ position: number }>();
  const [inView, setInView] = useState<[number, number]>([0, 0]);
  const action = useAction();

  const stopped = [...graph.blockers, ...(estimate?.stages.flatMap((s) => s.obstacles) ?? [])];
  const stoppedIds = stopped.flatMap(({ nodes }) => nodes);
  const blocked = useMemo(() => new Set(stoppedIds), [stoppedIds.join("\n")]);

  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      const typing = event.target instanceof HTMLInputElement;
      if (typing || !(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z") return;
      (event.shiftKey ? editor.redo : editor.undo)?.();
    };
    window.addEventListener("keydown", onKey);
    return () => window.removeEventListener("keydown", onKey);
  }, [editor]);

  const start = (kind: string, params: object) =>
    action.run(async () => {
      await editor.save();
      setJobId(String((await api<Job>("POST", "jobs/", { kind, plan: plan.id, params })).id));
    });

  /** Each search goes on from the selected node, so Enter steps through the matches. */
  const find = (values: FormData) =>
    action.run(() => {
      const wanted = textOf(values, "node").toLowerCase();
      const matches = [...draft.order.entries()].filter(([, node]) =>
        `${node.id} ${node.op}`.toLowerCase().includes(wanted),
      );
      const next = matches[(matches.findIndex(([, n]) => n.id === selected) + 1) % matches.length];
      if (!next) return Promise.reject(new Error(`No node's name or operation holds “${wanted}”.`));
      setSelected(next[1].id);
      setFocus({ position: next[0] + 0.5 });
      return Promise.resolve();
    });

  return (
    <div class="studio">
      <div class="toolbar row">
        <h1 title={model.name}>{model.name}</h1>
        <PlanMenu model={model} plans={plans} plan={plan} editor={editor} run={action.run} />
        <button class="quiet" disabled={!editor.undo} onClick={editor.undo}>
          Undo
        </button>
        <button class="quiet" disabled={!editor.redo} onClick={editor.redo}>
          Redo
        </button>
        <span class="grow muted" role="status">
          {editor.error ? "Not saved" : editor.saving ? "Saving…" : "Saved"}
        </span>
        <Form onSubmit={find}>
          <input name="node" type="search" aria-label="Find a node" placeholder="Find a node" />
        </Form>
        <TuningMenus
          draft={draft}
          targets={targets}
          workload={workload}
          disabled={!graph.runnable || action.busy}
          onStart={start}
        />
        <JobButtons
          stageCount={draft.targets.length}
          trainable={graph.format === "keras"}
          disabled={!graph.runnable || action.busy}
          onStart={start}
        />
      </div>
      <ErrorNotice error={action.error ?? editor.error} />
      <Ribbon
        editor={editor}
        crossing={crossing}
        inView={inView}
        onShow={(position) => setFocus({ position })}
      />
      <div class="workspace">
        <GraphView
          editor={editor}
          crossing={crossing}
          estimate={estimate}
          blocked={blocked}
          selected={selected}
          focus={focus}
          onSelect={setSelected}
          onView={setInView}
        />
        <aside class="side stack" aria-label="The plan">
          {selected && <NodeDetails key={selected} graph={graph} editor={editor} id={selected} />}
          <ModelNotices model={model} graph={graph} onImport={onImport} />
          <StagePanel
            editor={editor}
            estimate={estimate}
            targets={targets}
            workload={workload}
            onWorkload={setWorkload}
          />
          <p class="muted">
            {model.facts.format}
            {model.untrained && ", untrained"}: {plural(graph.nodes.length, "node")},{" "}
            {count(graph.params)} parameters, {count(graph.flops)} FLOPs. Sizes are for one sample.
          </p>
        </aside>
      </div>
      {jobId && (
        <JobDrawer
          key={jobId}
          id={Number(jobId)}
          onClose={() => setJobId("")}
          onEnd={
            () => setWorkload((same) => ({ ...same })) /* a new profile changes the estimates */
          }
          proposals={{
            preview: (stages) => editor.preview(stages && fromStages(graph, stages)),
            apply: (stages) => (editor.commit(fromStages(graph, stages)), setJobId("")),
          }}
        />
      )}
    </div>
  );
}
