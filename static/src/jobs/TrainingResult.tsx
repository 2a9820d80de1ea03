import { NEUTRAL, PIPELINE } from "../colours";
import { StageName, Stat, TableCard } from "../components/basics";
import { Chart, titled } from "../components/Chart";
import { bytes, chartText, cores, figure, milliseconds, plural } from "../format";
import type { Job, JobEvent, TrainingMetric, TrainingResult as Result } from "../types";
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
  return (
    <div class="stack">
      <Resume job={job} />
      {result && <Outcome job={job} result={result} />}
      <div class="charts">
        <Curves events={events} result={result} />
        {result && result.timeline.length > 0 && (
          <Timeline
            spans={result.timeline}
            note={`one ${result.basis} step; F is forward, B backward, W the weights' part of it, grey ${transfers ? "a transfer or " : ""}the update, and gaps are bubbles`}
          />
        )}
      </div>
      {result && <StageTable result={result} />}
    </div>
  );
}

function Outcome({ job, result }: { job: Job; result: Result }) {
  return (
    <>
      <p class="headline">{result.summary}</p>
      <NewModel job={job} adjective="trained" />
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
          label="Bubble"
          value={`${Math.round(result.bubble * 100)}%`}
          note={`${result.basis} waiting`}
        />
        <Stat
          label="Steps"
          value={result.steps.toLocaleString("en")}
          note={
            result.skipped_steps ? `${result.skipped_steps} skipped to find the loss scale` : ""
          }
        />
      </div>
    </>
  );
}

function Curves({ events, result }: { events: JobEvent[]; result?: Result | null }) {
  const history = result?.history;
  // After a restart from a checkpoint, the steps that were done again replace their first try.
  const points: TrainingMetric[] = [];
  for (const event of events.filter((event) => "epoch" in event)) {
    while (points.length && points.at(-1)!.epoch > event.epoch) points.pop();
    points.push(event);
  }
  const steps = points.filter(({ series }) => series === "step");
  const epochs = history
    ? history.loss!.map((_, index) => ({
        epoch: index + 1,
        values: Object.fromEntries(
          Object.entries(history).map(([name, all]) => [name, all[index]]),
        ),
      }))
    : points.filter(({ series }) => series === "epoch");
  if (!steps.length && !epochs.length) return null;

  const lines = (wanted: (name: string) => boolean) => {
    const of = (rows: typeof epochs, mode: string, suffix: string) =>
      Object.keys(rows[0]?.values ?? {})
        .filter(wanted)
        .map((name) => ({
          mode,
          name: chartText(name) + suffix,
          x: rows.map((row) => row.epoch),
          y: rows.map((row) => row.values[name]),
          ...(suffix && { line: { color: NEUTRAL, width: 1 } }),
        }));
    return [...of(epochs, "lines+markers", ""), ...of(steps, "lines", ", running")];
  };
  const layout = { showlegend: true };
  const metrics = lines((name) => !name.endsWith("loss"));
  const x = { ...titled("Epoch"), rangemode: "tozero" };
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
        note={result?.basis ?? "so far"}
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
