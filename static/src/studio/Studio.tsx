import { useMemo, useState } from "preact/hooks";

import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { count, plural } from "../format";
import { useQuery, useWindowEvent } from "../hooks";
import type { Graph, Job, Model, Plan } from "../types";
import { crossingBytes, fromStages } from "./draft";
import { shade } from "./Drawing";
import { GraphTools } from "./GraphTools";
import { GraphView } from "./GraphView";
import { JobButtons } from "./JobButtons";
import { JobDrawer } from "./JobDrawer";
import type { Launcher } from "./JobForm";
import { ModelNotices } from "./ModelNotices";
import { makeOverlay, type OverlayName } from "./overlays";
import { PlanMenu } from "./PlanMenu";
import { Ribbon } from "./Ribbon";
import { Selection } from "./Selection";
import { StagePanel } from "./StagePanel";
import type { Targets } from "./TargetSelect";
import { TuningMenus } from "./TuningMenus";
import { useEstimate, usePlan, type Workload } from "./usePlan";
import { useView } from "./useView";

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
  const editor = usePlan(graph, plan, model.read_only);
  const { draft } = editor;
  const view = useView(draft);
  const [workload, setWorkload] = useState<Workload>({ batch_size: 1, training: false });
  const [overlayName, setOverlayName] = useState<OverlayName>();
  const [inView, setInView] = useState<[number, number]>([0, 0]);
  const [starting, setStarting] = useState(false);
  const estimate = useEstimate(model.id, draft, workload, overlayName === "time");
  const crossing = useMemo(() => crossingBytes(draft.order), [draft.order]);
  const overlay = useMemo(
    () => makeOverlay(overlayName ?? "flops", draft.order, estimate),
    [overlayName, draft.order, estimate?.node_ms],
  );
  const action = useAction();

  const stages = estimate?.stages ?? [];
  const stopped = [
    ...[...graph.blockers, ...stages.flatMap(({ obstacles }) => obstacles)].flatMap(
      ({ nodes }) => nodes,
    ),
    ...stages.flatMap(({ heaviest }) => heaviest.map(({ node }) => node)),
  ];
  const picture = useMemo(
    () => ({
      draft,
      layout: view.layout,
      shading: overlayName && shade(overlay, view.layout),
      blocked: new Set(stopped),
    }),
    [draft, view.layout, overlay, stopped.join("\n")],
  );

  useWindowEvent("keydown", (event: KeyboardEvent) => {
    const typing = event.target instanceof HTMLInputElement && event.target.type !== "checkbox";
    if (typing || !(event.ctrlKey || event.metaKey)) return;
    const key = event.key.toLowerCase();
    if (key === "z" || key === "y") (event.shiftKey || key === "y" ? editor.redo : editor.undo)?.();
  });

  const send = async <T,>(path: string, kind: string, params: object) => {
    await editor.save();
    return api<T>("POST", path, { kind, plan: plan.id, params });
  };
  const launcher: Launcher = {
    disabled: !graph.runnable || model.read_only || starting,
    plan: JSON.stringify([draft.cuts, draft.targets]),
    describe: (kind, params) => send("jobs/command/", kind, params),
    start: async (kind, params) => {
      setStarting(true);
      const job = await send<Job>("jobs/", kind, params).finally(() => setStarting(false));
      setJobId(String(job.id));
    },
  };
  const saveState = editor.error ? "Not saved" : editor.saving ? "Saving…" : "Saved";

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
        <span class="grow muted nowrap" role="status">
          {model.read_only
            ? `Shared by ${model.owner}. You can try changes, and none is saved.`
            : editor.previewing && jobId
              ? "Preview"
              : saveState}
        </span>
        {!model.read_only && (
          <>
            <TuningMenus draft={draft} targets={targets} workload={workload} launcher={launcher} />
            <JobButtons launcher={launcher} stageCount={draft.targets.length} graph={graph} />
          </>
        )}
      </div>
      <ErrorNotice error={action.error ?? editor.error} />
      <Ribbon
        editor={editor}
        crossing={crossing}
        overlay={overlay}
        inView={inView}
        onShow={view.show}
      />
      <div class="workspace">
        <div class="canvas">
          <GraphTools
            picture={picture}
            view={view}
            overlay={overlayName}
            onOverlay={setOverlayName}
          />
          <GraphView
            editor={editor}
            view={view}
            picture={picture}
            crossing={crossing}
            estimate={estimate}
            onView={setInView}
          />
        </div>
        <aside class="side stack" aria-label="The plan">
          {view.selected.length > 0 && (
            <Selection graph={graph} editor={editor} view={view} launcher={launcher} />
          )}
          <ModelNotices model={model} graph={graph} onImport={onImport} />
          <StagePanel
            editor={editor}
            estimate={estimate}
            targets={targets}
            workload={workload}
            onWorkload={setWorkload}
            onReveal={view.reveal}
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
            preview: (proposed) => editor.preview(proposed && fromStages(graph, proposed)),
            apply: (proposed) => (editor.commit(fromStages(graph, proposed)), setJobId("")),
          }}
        />
      )}
    </div>
  );
}
