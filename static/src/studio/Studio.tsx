import { useLayoutEffect, useMemo, useState } from "preact/hooks";

import { useAction } from "../actions";
import type { ApiError } from "../api";
import { ActionError } from "../components/ActionError";
import { ErrorNotice } from "../components/basics";
import { count, plural } from "../format";
import { useQuery } from "../hooks";
import type { Graph, Model } from "../types";
import { StoryNotice } from "../zoo/StoryNotice";
import { CanvasTabs } from "./CanvasTabs";
import { CutChart } from "./CutChart";
import { useData } from "./DataChoice";
import { DimsForm } from "./DimsForm";
import { toStages } from "./draft";
import { EstimateWarnings } from "./EstimateWarnings";
import { GraphTools } from "./GraphTools";
import { GraphView } from "./GraphView";
import { JobButtons } from "./JobButtons";
import { JobDrawer } from "./JobDrawer";
import { makeLaunchers } from "./launchers";
import { ModelNotices } from "./ModelNotices";
import { costsOf, makeOverlay, type OverlayName } from "./overlays";
import { PlanMenu } from "./PlanMenu";
import { ConflictNotice, PreviewNotice } from "./PlanNotices";
import { ProcessingPanel } from "./ProcessingPanel";
import { ReadingNotice, useReading } from "./ReadingNotice";
import { Ribbon } from "./Ribbon";
import { SamplesPanel } from "./SamplesPanel";
import { Selection } from "./Selection";
import type { StartImport } from "./ShapeForm";
import { StagePanel } from "./StagePanel";
import { StatePanel, StateSummary, UnrecognisedCaches } from "./StatePanel";
import { suitedTo } from "./targets";
import { TryBar } from "./TryBar";
import { TuningMenus } from "./TuningMenus";
import { useEstimate } from "./useEstimate";
import { type Lists, useLists } from "./useLists";
import { type Editor, usePlan } from "./usePlan";
import { Unsettled } from "./useSaving";
import { useUndoKeys } from "./useUndoKeys";
import { useView } from "./useView";
import { useWorkload } from "./useWorkload";

interface Props {
  model: Model;
  graph: Graph;
  lists: Lists;
  startImport: StartImport;
}

function saveState({ previewing, saving, locked }: Editor): string {
  if (locked) return "Saving…";
  if (saving.error || saving.conflict) return "Not saved";
  if (previewing) return "Preview";
  return saving.unsent ? "Saving…" : "Saved";
}

export function Studio({ model, graph, lists, startImport }: Props) {
  const [planId, setPlanId] = useQuery("plan");
  const [jobId, setJobId] = useQuery("job");
  const [moved, setMoved] = useQuery("moved");
  const [tab, setTab] = useQuery("tab");
  const showsCuts = tab === "cuts";
  const linked = lists.plans.find(({ id }) => id === Number(planId));
  const opened = linked ?? lists.plans[0]!;
  const [missing, setMissing] = useState(!!planId && !linked);
  // Else a reload would open whichever plan is the newest by then.
  useLayoutEffect(() => setPlanId(String(opened.id)), []);
  const { plans, targets: allTargets, refresh } = useLists(model.id, lists);
  const plan = plans.find(({ id }) => id === opened.id) ?? opened;
  const targets = { ...suitedTo(graph.format, allTargets), foreign: model.read_only };
  const editor = usePlan(graph, opened, model.read_only);
  const { draft, saving } = editor;
  const reading = useReading(model);
  const view = useView(editor);
  const { typed, workload, change: setWorkload, estimateAgain } = useWorkload(graph, saving);
  // A language model is cut for its weights, more often than for its work.
  const [overlayName, setOverlayName] = useState<OverlayName>(graph.generates ? "params" : "flops");
  const [inView, setInView] = useState<[number, number]>([0, 0]);
  const estimated = useEstimate(model.id, draft, workload, overlayName === "time");
  const { estimate } = estimated;
  const overlay = useMemo(
    () => makeOverlay(overlayName, draft.order, estimate),
    [overlayName, draft.order, estimate?.node_ms],
  );
  const costs = useMemo(() => costsOf(overlay, view.layout.rows), [overlay, view.layout]);
  const action = useAction();
  const data = useData(graph);

  const stages = estimate?.stages ?? [];
  const hindrances = [...graph.blockers, ...stages.flatMap(({ obstacles }) => obstacles)];
  const tooHeavy = stages.flatMap(({ heaviest }) => heaviest.map(({ node }) => node));
  const stopped = [...hindrances.flatMap(({ nodes }) => nodes), ...tooHeavy];
  const picture = useMemo(
    () => ({
      draft,
      layout: view.layout,
      costs,
      blocked: new Set(stopped),
    }),
    [draft, view.layout, costs, stopped.join("\n")],
  );

  useUndoKeys(editor);

  const importOnceSaved: StartImport = (request) =>
    editor.whileLocked(async () => {
      if (saving.conflict) throw new Unsettled();
      await saving.save();
      await startImport(request).catch((failure: ApiError) => {
        reading.onRefused(failure);
        throw new Error("Nothing was changed. Reload, and repeat it if it is still needed.");
      });
    });
  const changing = { model, graph, startImport: importOnceSaved };
  // Notes on a model that runs go below the stages, which they would push out of sight.
  const needsAnswers = graph.blockers.length > 0 || graph.shapes_needed.length > 0;
  const launchers = makeLaunchers(graph, plan, reading, editor, typed, (job) =>
    setJobId(String(job.id)),
  );

  return (
    <div
      class="studio"
      data-previewing={editor.previewing}
      data-stale={estimated.stale}
      inert={editor.locked}
    >
      <div class="toolbar row">
        <h1 title={model.name}>{model.hub ? model.name.replace(/^[^/]*\//, "") : model.name}</h1>
        <PlanMenu
          model={model}
          plans={plans}
          plan={plan}
          editor={editor}
          action={action}
          refresh={refresh}
        />
        <button class="quiet" data-repeats disabled={!editor.undo} onClick={editor.undo}>
          Undo
        </button>
        <button class="quiet" data-repeats disabled={!editor.redo} onClick={editor.redo}>
          Redo
        </button>
        <span class="grow muted nowrap" role="status">
          {model.read_only
            ? `Shared by ${model.owner}. You can try changes, and none is saved.`
            : saveState(editor)}
        </span>
        {!model.read_only && (
          <>
            <TuningMenus
              draft={draft}
              targets={targets}
              workload={workload}
              generates={!!graph.generates}
              launcher={launchers.tuning}
            />
            <JobButtons
              launcher={launchers.running}
              draft={draft}
              graph={graph}
              data={data}
              workload={workload}
              typed={typed}
            />
          </>
        )}
      </div>
      <ActionError action={action} />
      <ErrorNotice error={action.error ? undefined : saving.error} />
      {missing && (
        <p class="notice warning row" role="alert">
          <span class="grow">The plan in this link no longer exists. This is “{plan.name}”.</span>
          <button onClick={() => setMissing(false)}>Dismiss</button>
        </p>
      )}
      {moved && (
        <p class="notice row" role="alert">
          <span class="grow">
            A split of this plan parted a cache or state from its nodes, and has moved to after
            them.
          </span>
          <button onClick={() => setMoved("")}>Dismiss</button>
        </p>
      )}
      <StoryNotice model={model} graph={graph} plan={editor.committed} />
      <ConflictNotice model={model} plan={plan} editor={editor} />
      {reading.outdated && <ReadingNotice model={model} saving={saving} />}
      {editor.previewing && <PreviewNotice editor={editor} onClose={() => setJobId("")} />}
      <Ribbon
        editor={editor}
        view={view}
        overlay={overlay}
        inView={showsCuts ? [0, draft.order.length] : inView}
      />
      <div class="workspace">
        <div class="canvas">
          <CanvasTabs tab={showsCuts ? tab : ""} onTab={setTab} />
          {showsCuts ? (
            <CutChart modelId={model.id} graph={graph} editor={editor} workload={workload} />
          ) : (
            <>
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
                estimate={estimate}
                training={workload.training}
                targets={targets}
                onView={setInView}
              />
            </>
          )}
          <TryBar
            model={model}
            graph={graph}
            plan={plan}
            saving={saving}
            workload={workload}
            launcher={launchers.running}
            onShow={(job) => setJobId(String(job))}
          />
        </div>
        <aside class="side stack" aria-label="The plan">
          {view.selected.length > 0 && (
            <Selection
              graph={graph}
              editor={editor}
              view={view}
              launcher={model.read_only ? undefined : launchers.running}
            />
          )}
          <UnrecognisedCaches {...changing} />
          {needsAnswers && <ModelNotices {...changing} />}
          <EstimateWarnings estimate={estimate} />
          <StagePanel
            editor={editor}
            estimate={estimate}
            estimateError={saving.conflict || saving.error ? undefined : estimated.error}
            targets={targets}
            graph={graph}
            workload={typed}
            onWorkload={setWorkload}
            onReveal={(node) => (setTab(""), view.reveal(node))}
          />
          <StateSummary graph={graph} readOnly={model.read_only} />
          {!needsAnswers && <ModelNotices {...changing} />}
          {graph.runnable && (
            <section class="stack" aria-label="The model's data">
              <SamplesPanel {...changing} data={data} />
              <DimsForm {...changing} />
              <StatePanel {...changing} />
              <ProcessingPanel {...changing} />
            </section>
          )}
          <p class="muted">
            {"format" in model.facts && model.facts.format}
            {model.untrained && ", untrained"}:{" "}
            {plural(graph.nodes.length + (graph.state?.length ?? 0), "node")}, {count(graph.params)}{" "}
            parameters, {count(graph.flops)} FLOPs. The graph's sizes and FLOPs are for one{" "}
            {graph.generates ? "step" : "sample"}.
          </p>
        </aside>
      </div>
      {jobId && (
        <JobDrawer
          key={jobId}
          id={Number(jobId)}
          modelId={model.id}
          onClose={() => setJobId("")}
          onEnd={estimateAgain}
          proposals={{ preview: editor.preview, shown: () => toStages(draft), save: saving.save }}
        />
      )}
    </div>
  );
}
