import { NEUTRAL, PIPELINE, stageColour } from "../colours";
import { StageName, Stat, TableCard } from "../components/basics";
import { BarChart, Chart, titled } from "../components/Chart";
import { capitalised, cores, figure, milliseconds, plural, samplesOf } from "../format";
import type { Benchmark, Job, JobEvent, ThroughputMetric } from "../types";
import { thisAttempt } from "./attempts";
import {
  contenderLines,
  isOnMachines,
  Machines,
  ranOn,
  Skipped,
  StageMemory,
  unsplitOf,
  Verified,
} from "./benchmarkParts";
import {
  distinctBaselines,
  FigureSoFar,
  Gains,
  Headline,
  measuredWhen,
  spreadOf,
  Steadiness,
  Warning,
} from "./Figures";
import { GenerationResult } from "./GenerationResult";
import { stageAxis, stageLabel, Timeline } from "./Timeline";
import { isActive } from "./useJob";

const RATE = "Samples a second";

interface Props {
  result: Benchmark;
  trace?: string;
}

export function BenchmarkResult({ result, trace }: Props) {
  const { latency_ms: latency, basis, generation } = result;
  if (generation) return <GenerationResult result={result} load={generation} trace={trace} />;
  const baseline = unsplitOf(result);
  return (
    <div class="stack">
      <Headline result={result} />
      <div class="charts">
        <Throughputs result={result} />
        <StageTimes result={result} />
      </div>
      <div class="card stats">
        <Stat
          label="Throughput"
          value={`${figure(result.throughput)} samples/s`}
          note={`${basis}, batches of ${result.batch_size} on ${ranOn(result)}, with ${samplesOf(result)}${spreadOf(result)}`}
        />
        <Stat
          label="Latency, p50"
          value={milliseconds(latency.p50)}
          note={`p95 ${figure(latency.p95)}, p99 ${figure(latency.p99)}, of ${latency.count} batches`}
        />
        <Stat
          label="Unsplit"
          value={baseline ? `${figure(baseline.throughput)} samples/s` : "Skipped"}
          note={
            baseline
              ? `${measuredWhen(baseline)}; p50 ${milliseconds(baseline.latency_ms.p50)}`
              : "there was no room for it"
          }
        />
        <Stat
          label="Estimated"
          value={`${figure(result.predicted_throughput)} samples/s`}
          note={result.prediction_basis}
        />
      </div>
      <Gains result={result} />
      <Skipped result={result} />
      <div class="charts">
        <Timeline
          spans={result.timeline}
          note={`${basis}; numbers are batches, grey is transfer, gaps are waiting`}
        />
        <Latencies result={result} />
        <Rounds result={result} />
        {result.sweep.length > 0 && <Sweep result={result} />}
      </div>
      <TableCard
        columns={["Stage", "Target", "Cores", "Compute>", "Transfer>", "Waiting>"]}
        rows={result.stages.map((stage, index) => [
          <StageName index={index} />,
          stage.target,
          cores(stage),
          ...[stage.compute_ms, stage.transfer_ms, stage.waiting_ms].map(milliseconds),
        ])}
      />
      <StageMemory result={result} />
      <Steadiness result={result} rate={RATE} />
      <Machines result={result} />
      <Verified result={result} trace={trace} />
    </div>
  );
}

function StageTimes({ result }: { result: Benchmark }) {
  const y = result.stages.map((_, index) => stageLabel(index));
  const colours = result.stages.map((_, index) => stageColour(index));
  const part = (name: string, key: `${"compute" | "transfer" | "waiting"}_ms`, color: unknown) => {
    const x = result.stages.map((stage) => stage[key]);
    return { type: "bar", orientation: "h", name, y, x, marker: { color } };
  };
  const overlaps = result.timeline.some((span) => span.direction);
  const predicted = {
    mode: "markers",
    name: "Estimated",
    y,
    x: result.stages.map((stage) => stage.predicted_ms),
    marker: { symbol: "diamond", size: 10, color: "white", line: { color: "black", width: 1.5 } },
  };
  return (
    <Chart
      title="Where each stage's time goes"
      note={result.basis + (overlaps ? "; transfers over a link overlap computing" : "")}
      data={[
        part("Compute", "compute_ms", colours),
        part("Transfer", "transfer_ms", NEUTRAL),
        part("Waiting", "waiting_ms", `${NEUTRAL}44`),
        predicted,
      ]}
      x={titled("Milliseconds a batch")}
      y={stageAxis}
      layout={{ barmode: "stack" }}
    />
  );
}

function Throughputs({ result }: { result: Benchmark }) {
  const rows = [
    { label: "This pipeline", value: result.throughput, colour: PIPELINE },
    {
      label: "This pipeline, estimated",
      value: result.predicted_throughput,
      colour: `${PIPELINE}55`,
    },
    ...distinctBaselines(result).map(({ label, throughput }) => ({
      label,
      value: throughput,
      colour: NEUTRAL,
    })),
  ];
  const where = isOnMachines(result) ? "; baselines on this computer" : " on the same cores";
  const note = result.basis + where;
  return <BarChart title="Throughput" note={note} height={240} bars={rows} x={titled(RATE)} />;
}

function Latencies({ result }: { result: Benchmark }) {
  const baseline = unsplitOf(result);
  const unsplit = baseline?.measured_at ? "Unsplit (earlier)" : "Unsplit";
  const histogram = (name: string, x: number[], color: string) => ({
    type: "histogram",
    histnorm: "percent",
    nbinsx: 60,
    bingroup: "latency", // heights compare only in bins of one width
    opacity: 0.75,
    name,
    x,
    marker: { color },
  });
  return (
    <Chart
      title="Latency"
      note={`one batch at a time; at full load, p50 is ${milliseconds(result.loaded_latency_ms.p50)}`}
      data={[
        histogram("Pipeline", result.latencies_ms, PIPELINE),
        ...(baseline ? [histogram(unsplit, baseline.latencies_ms, NEUTRAL)] : []),
      ]}
      x={titled("Milliseconds")}
      y={titled("% of batches")}
      layout={{ barmode: "overlay" }}
    />
  );
}

/** While there is no result. It is drawn from the events, so a reload loses nothing. */
export function MeasuredSoFar({ job, events }: { job: Job; events: JobEvent[] }) {
  const own = thisAttempt(events);
  const first = own.findLast((event) => event.type === "figure");
  const metrics = own.filter((event) => "series" in event && "throughput" in event);
  if (!first && !metrics.length) return null;
  return (
    <div class="stack">
      <Warning text={first?.warning} />
      {metrics.length > 0 && <RoundsSoFar metrics={metrics} />}
      {first && <FigureSoFar first={first} awaitsBaselines={isActive(job) && !metrics.length} />}
    </div>
  );
}

/** No chart: drawing one may take the very cores that are being measured. */
function RoundsSoFar({ metrics }: { metrics: ThroughputMetric[] }) {
  const rates = new Map<string, number[]>();
  for (const { series, streams, round, throughput } of metrics) {
    const name = seriesName(series) + (streams ? `, ${plural(streams, "stream")}` : "");
    // Rounds start again after a baseline has died, and only the last attempt counts.
    rates.set(name, [...(rates.get(name) ?? []).slice(0, round - 1), throughput]);
  }
  const rate = metrics[0]?.streams ? "New tokens a second" : RATE;
  return (
    <TableCard
      columns={["So far", `${rate}>`, "Slowest round>", "Fastest round>", "Rounds>"]}
      rows={[...rates].map(([name, own]) => [
        capitalised(name),
        figure(own.reduce((sum, each) => sum + each) / own.length),
        ...[Math.min(...own), Math.max(...own)].map(figure),
        own.length,
      ])}
    />
  );
}

const seriesName = (name: string) => name.replace("_", " ");

function Rounds({ result }: { result: Benchmark }) {
  const ran = result.baselines.filter((baseline) => !baseline.same_as && !baseline.measured_at);
  const points = [{ ...result, name: "pipeline" }, ...ran].flatMap((run) =>
    run.throughput_by_round.map((throughput, index) => ({
      name: seriesName(run.name),
      x: index + 1,
      throughput,
    })),
  );
  const inTurns = ran.length && ran.every((baseline) => baseline.took_turns ?? true);
  const note = inTurns ? "the contenders take turns, so noise hits them alike" : result.basis;
  return <Chart title="Round by round" note={note} {...contenderLines("Round", RATE, points)} />;
}

function Sweep({ result: { sweep, basis } }: { result: Benchmark }) {
  const points = sweep.map((point) => ({ ...point, x: point.batch_size }));
  const lines = contenderLines("Samples in a batch", RATE, points);
  return <Chart wide title="By batch size" note={basis} {...lines} />;
}
