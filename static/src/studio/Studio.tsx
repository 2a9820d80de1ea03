import { useEffect, useMemo, useState } from "preact/hooks";

import { api } from "../api";
import { ErrorNotice, Form, textOf } from "../components/basics";
import { count, plural } from "../format";
import { useAction, useQuery } from "../hooks";
import type { Estimate, Graph, Job, Model, Plan, Target } from "../types";
import { crossingBytes, fromStages } from "./draft";
import { GraphView } from "./GraphView";
import { JobButtons } from "./JobButtons";
import { JobDrawer } from "./JobDrawer";
import { ModelNotices } from "./ModelNotices";
import { NodeDetails } from "./NodeDetails";
import { PlanMenu } from "./PlanMenu";
import { Ribbon } from "./Ribbon";
import { StagePanel } from "./StagePanel";
import { useEstimate, usePlan } from "./usePlan";

interface Props {
  model: Model;
  graph: Graph;
  plans: Plan[];
  targets: Target[];
  onImport: (model: Model) => void;
}

export function Studio({ model, graph, plans, targets, onImport }: Props) {
  const [planId] = useQuery("plan");
  const [jobId, setJobId] = useQuery("job");
  const plan = plans.find(({ id }) => id === Number(planId)) ?? plans[0]!;
  const editor = usePlan(graph, plan);
  const { draft } = editor;
  const estimate = useEstimate(model.id, draft);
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

  const balance = () =>
    action.run(async () => {
      const own = draft.targets;
      const body = { stage_count: Math.max(2, own.length), targets: own };
      const proposal = await api<Estimate>("POST", `models/${model.id}/estimate/`, body);
      editor.commit(fromStages(graph, proposal.plan.stages));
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
        <button onClick={balance} title="Move the splits so that the stages take equally long">
          Balance
        </button>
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
            targets={targets.filter((target) => target.formats.includes(graph.format))}
          />
          <p class="muted">
            {model.facts.format}
            {model.untrained && ", untrained"}: {plural(graph.nodes.length, "node")},{" "}
            {count(graph.params)} parameters, {count(graph.flops)} FLOPs. Sizes are for one sample.
          </p>
        </aside>
      </div>
      {jobId && <JobDrawer key={jobId} id={Number(jobId)} onClose={() => setJobId("")} />}
    </div>
  );
}
