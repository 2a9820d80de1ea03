import { useMemo, useState } from "preact/hooks";

import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { useLoaded } from "../hooks";
import type { CutComparison, Graph } from "../types";
import { CutPlot, type Objective } from "./CutPlot";
import { placeAmong, withCutAt } from "./cutPlaces";
import { toStages } from "./draft";
import { eachOf } from "./Headline";
import { estimatedFor } from "./useEstimate";
import type { Editor } from "./usePlan";
import type { Workload } from "./useWorkload";

interface Props {
  modelId: number;
  graph: Graph;
  editor: Editor;
  workload: Workload;
}

const OBJECTIVES = { latency: "Latency", throughput: "Throughput" };
const TOKENS = { latency: "one token", throughput: "all streams together" };

/** What one split would cost at each narrow cut. A click moves it there. */
export function CutChart({ modelId, graph, editor, workload }: Props) {
  const [objective, setObjective] = useState<Objective>("latency");
  const [chosen, setChosen] = useState<number>();
  const settled = editor.previewing ? editor.draft : editor.committed;
  const split = Math.max(0, settled.cutIds.indexOf(chosen!));
  const stages = useMemo(() => toStages(settled), [settled]);
  // Where the split itself lies changes nothing in the chart.
  const question = useMemo(() => {
    const isMoving = (stage: number) => stage === split || stage === split + 1;
    const fixed = stages.map((own, at) => (isMoving(at) ? { ...own, nodes: [] } : own));
    return JSON.stringify([split, fixed.length > 1 ? fixed : [...fixed, ...fixed]]);
  }, [stages, split]);
  const { value, error } = useLoaded(async () => {
    const asked = { stages, split: split + 1, ...estimatedFor(workload) };
    const comparison = await api<CutComparison>("POST", `models/${modelId}/cuts/`, asked);
    return { question, workload, comparison };
  }, [question, workload]);
  const isCurrent = value?.question === question && value.workload === workload;
  const comparison = error && !isCurrent ? undefined : value?.comparison;
  const pick = (index: number) => {
    const { order, cuts } = comparison!;
    const before = new Set(order.slice(0, cuts[index]!.position));
    editor.commit(withCutAt(graph, editor.committed, split, before));
  };
  return (
    <section class="cut-chart" aria-label="All cuts" aria-busy={!isCurrent && !error}>
      <div class="row several-lines">
        <div class="row" role="radiogroup" aria-label="Compare cuts by">
          {Object.entries(OBJECTIVES).map(([name, label]) => (
            <label class="nowrap">
              <input
                type="radio"
                name="cut-objective"
                checked={objective === name}
                onChange={() => setObjective(name as Objective)}
              />{" "}
              {label}
            </label>
          ))}
        </div>
        {settled.cuts.length > 1 && (
          <select
            aria-label="The split that moves"
            value={settled.cutIds[split]}
            onChange={(event) => setChosen(Number(event.currentTarget.value))}
          >
            {settled.cutIds.map((id, index) => (
              <option value={id}>Split {index + 1}</option>
            ))}
          </select>
        )}
        <span class="grow muted basis">
          {comparison &&
            `For ${comparison.unit === "token" ? TOKENS[objective] : eachOf(comparison)}, `}
          {comparison?.basis}
          {comparison &&
            comparison.narrow_count > comparison.cuts.length &&
            `; ${comparison.cuts.length} of ${comparison.narrow_count.toLocaleString("en")} narrow cuts`}
        </span>
      </div>
      <ErrorNotice error={comparison ? undefined : error} />
      {!comparison && !error && <p class="empty">Estimating each cut…</p>}
      {comparison && (
        <div class="cuts-found">
          <p class="advice">
            {comparison.advice[objective]} <span class="muted">{comparison.notes.join(" ")}</span>
          </p>
          <CutPlot
            comparison={comparison}
            objective={objective}
            current={isCurrent ? placeAmong(comparison, editor.draft, split) : undefined}
            onPick={isCurrent && !editor.previewing ? pick : undefined}
          />
        </div>
      )}
    </section>
  );
}
