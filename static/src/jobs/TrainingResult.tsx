import { NEUTRAL, PIPELINE } from "../colours";
import { StageName, Stat, TableCard } from "../components/basics";
import { Chart, counting } from "../components/Chart";
import { bytes, chartText, cores, figure, milliseconds, plural } from "../format";
import type { Job, JobEvent, TrainingMetric, TrainingResult as Result } from "../types";
import {
  earlierShade,
  figureName,
  type History,
  historySoFar,
  HistoryTable,
  lengthOf,
} from "./History";
import { NewModel, Resume } from "./NewModel";
import { Timeline } from "./Timeline";

export function TrainingResult({
  job,
  events,
}: {
  job: Job & { kind: "train" };
  events: JobEvent[];
}) {
  const { result } = job;
  const transfers = result?.timeline.some((span) => span.direction);
  const points = livePoints(events);
  const epochs = points.filter(({ series }) => series === "epoch");
  const history =
    result?.history ??
    historySoFar(
      job,
      epochs.map(({ epoch, values }) => [epoch, values]),
    );
  return (
    <div class="stack">
      <Resume job={job} />
      {result && <p class="headline">{result.summary}</p>}
      {result && <NewModel job={job} adjective="trained" />}
      <div class="charts">
        <Curves
          job={job}
          history={history}
          steps={points.filter(({ series }) => series === "step")}
        />
        {result && result.timeline.length > 0 && (
          <Timeline
            spans={result.timeline}
            note={`one ${result.basis} step; F is forward, B backward, W the weights' part of it, grey ${transfers ? "a transfer or " : ""}the update, and gaps are waiting`}
          />
        )}
      </div>
      {result && <Speed result={result} />}
      {result && <StageTable result={result} />}
      <HistoryTable job={job} history={history} />
    </div>
  );
}

/** After a restart from a checkpoint, the steps that were done again replace their first try. */
function livePoints(events: JobEvent[]): TrainingMetric[] {
  const points: TrainingMetric[] = [];
  for (const event of events.filter((event) => "epoch" in event)) {
    while (points.length && points.at(-1)!.epoch > event.epoch) points.pop();
    points.push(event);
  }
  return points;
}

function Speed({ result }: { result: Result }) {
  return (
    <div class="card stats">
      <Stat
        label="Speed"
        value={`${figure(result.samples_per_second ?? 0)} samples/s`}
        note={`${result.basis}, after warm-up`}
      />
      <Stat
        label="Schedule"
        value={`${result.schedule.toUpperCase()}, ${result.micro_batches} micro-batch${result.micro_batches > 1 ? "es" : ""}`}
        note={`batches of ${result.batch_size}, ${plural(result.replicas, "replica")}`}
      />
      <Stat
        label="Stages wait"
        value={`${Math.round(result.bubble * 100)}%`}
        note={`of the time, ${result.basis}`}
      />
      <Stat
        label="Steps"
        value={result.steps.toLocaleString("en")}
        note={result.skipped_steps ? `${result.skipped_steps} skipped to find the loss scale` : ""}
      />
    </div>
  );
}

interface CurvesProps {
  job: Job & { kind: "train" };
  history: History;
  steps: TrainingMetric[];
}

function Curves({ job, history, steps }: CurvesProps) {
  if (!steps.length && !lengthOf(history)) return null;
  const name = (key: string) => chartText(figureName(key, job));
  const lines = (wanted: (key: string) => boolean) => [
    ...Object.keys(history)
      .filter(wanted)
      .map((key) => ({ mode: "lines+markers", name: name(key), x0: 1, y: history[key] })),
    ...Object.keys(steps[0]?.values ?? {})
      .filter(wanted)
      .map((key) => ({
        mode: "lines",
        name: `${name(key)}, running`,
        x: steps.map(({ epoch }) => epoch),
        y: steps.map(({ values }) => values[key]),
        line: { color: NEUTRAL, width: 1 },
      })),
  ];
  const layout = { showlegend: true, ...earlierShade(job, 0) };
  const metrics = lines((key) => !key.endsWith("loss"));
  const last = Math.max(lengthOf(history), Math.ceil(steps.at(-1)?.epoch ?? 0));
  const x = counting("Epoch", last, 0);
  const speed = {
    x: steps.map((step) => step.epoch),
    y: steps.map((step) => step.samples_per_second),
    line: { color: PIPELINE },
  };
  return (
    <>
      <Chart title="Loss" data={lines((name) => name.endsWith("loss"))} x={x} layout={layout} />
      {metrics.length > 0 && <Chart title="Metrics" data={metrics} x={x} layout={layout} />}
      <Chart
        wide={metrics.length > 0}
        height={metrics.length ? 150 : 240}
        title="Samples a second"
        note={job.result?.basis ?? "so far"}
        data={[speed]}
        x={x}
        y={{ rangemode: "tozero" }}
      />
    </>
  );
}

function StageTable({ result }: { result: Result }) {
  const linked = result.stages.some((stage) => stage.link_ms);
  return (
    <TableCard
      columns={[
        ...["Stage", "Replica", "Target", "Core", "Busy>", "Waiting>"],
        ...(linked ? ["Emulated link busy>"] : []),
        ...["Peak memory>", "Above an idle process>", "Recomputation"],
      ]}
      rows={result.stages.map(({ recomputation: price, ...stage }) => [
        <StageName index={stage.stage} />,
        stage.replica + 1,
        stage.target,
        cores(stage),
        ...[stage.busy_ms, stage.waiting_ms].map(milliseconds),
        ...(linked ? [stage.link_ms ? milliseconds(stage.link_ms) : "none"] : []),
        ...[stage.peak_memory_bytes, stage.memory_above_idle_bytes].map(bytes),
        price
          ? `saved ${bytes(price.estimated_saved_bytes)} (estimated), cost ${milliseconds(price.measured_extra_ms)} a step (${result.basis})`
          : "none",
      ])}
    />
  );
}
