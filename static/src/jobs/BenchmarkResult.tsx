import { NEUTRAL, PIPELINE, stageColour } from "../colours";
import { StageName, Stat, Table } from "../components/basics";
import { Chart, LABELLED_BARS, roomForLabels, titled } from "../components/Chart";
import { bytes, capitalised, cores, figure, milliseconds, plural } from "../format";
import type { Benchmark, ThroughputMetric } from "../types";
import { verdict } from "./PartitionResult";
import { stageAxis, stageLabel, Timeline } from "./Timeline";

interface Props {
  result: Benchmark;
  metrics: ThroughputMetric[];
  trace?: string;
}

export function BenchmarkResult({ result, metrics, trace }: Props) {
  const { latency_ms: latency, basis } = result;
  const baseline = result.baselines[0]!;
  return (
    <div class="stack">
      <p class="headline">{result.summary}</p>
      <div class="card stats">
        <Stat
          label="Throughput"
          value={`${figure(result.throughput)} samples/s`}
          note={`${basis}, batches of ${result.batch_size} on ${plural(result.cores, "core")}`}
        />
        <Stat
          label="Latency, p50"
          value={milliseconds(latency.p50)}
          note={`p95 ${figure(latency.p95)}, p99 ${figure(latency.p99)}, of ${latency.count} batches`}
        />
        <Stat
          label="Unsplit"
          value={`${figure(baseline.throughput)} samples/s`}
          note={`measured; p50 ${milliseconds(baseline.latency_ms.p50)}`}
        />
        <Stat
          label="Predicted"
          value={`${figure(result.predicted_throughput)} samples/s`}
          note={result.prediction_basis}
        />
      </div>
      <div class="charts">
        <Timeline
          spans={result.timeline}
          note={`${basis}; numbers are batches, grey is transfer, gaps are waiting`}
        />
        <StageTimes result={result} />
        <Throughputs result={result} />
        <Latencies result={result} />
        <RoundsChart metrics={metrics} />
        {result.sweep.length > 0 && <Sweep result={result} />}
      </div>
      <div class="card">
        <Table
          columns={[
            ...["Stage", "Target", "Pinned to core", "Compute>", "Transfer>", "Waiting>"],
            ...["Peak memory>", "Above an idle process>"],
          ]}
          rows={result.stages.map((stage, index) => [
            <StageName index={index} />,
            stage.target,
            cores(stage),
            ...[stage.compute_ms, stage.transfer_ms, stage.waiting_ms].map(milliseconds),
            ...[stage.peak_memory_bytes, stage.memory_above_idle_bytes].map(bytes),
          ])}
        />
      </div>
      <p class="muted">
        {verdict(result.verification)}{" "}
        {trace && <a href={trace}>Download the trace for Perfetto</a>}
      </p>
    </div>
  );
}

function StageTimes({ result }: { result: Benchmark }) {
  const y = result.stages.map((_, index) => stageLabel(index));
  const part = (
    name: string,
    key: "compute_ms" | "transfer_ms" | "waiting_ms",
    color: unknown,
  ) => ({
    type: "bar",
    orientation: "h",
    name,
    y,
    x: result.stages.map((stage) => stage[key]),
    marker: { color },
  });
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
      note={result.basis}
      data={[
        part(
          "Compute",
          "compute_ms",
          result.stages.map((_, index) => stageColour(index)),
        ),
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
    ...result.baselines.map((baseline) => ({
      label:
        baseline.name === "fastest"
          ? baseline.label.replace("the unsplit model on", "Fastest runtime,")
          : capitalised(baseline.label.replace(/^the /, "")),
      value: baseline.throughput,
      colour: NEUTRAL,
    })),
  ];
  const bars = {
    ...LABELLED_BARS,
    y: rows.map((row) => row.label),
    x: rows.map((row) => row.value),
    text: rows.map((row) => figure(row.value)),
    marker: { color: rows.map((row) => row.colour) },
  };
  return (
    <Chart
      title="Throughput"
      note={`${result.basis} on the same cores`}
      data={[bars]}
      x={{ ...titled("Samples a second"), ...roomForLabels(bars.x) }}
      y={stageAxis}
    />
  );
}

function Latencies({ result }: { result: Benchmark }) {
  const histogram = (name: string, x: number[], color: string) => ({
    type: "histogram",
    histnorm: "percent",
    nbinsx: 60,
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
        histogram("Unsplit", result.baselines[0]!.latencies_ms, NEUTRAL),
      ]}
      x={titled("Milliseconds")}
      y={titled("% of batches")}
      layout={{ barmode: "overlay" }}
    />
  );
}

export function RoundsChart({ metrics }: { metrics: ThroughputMetric[] }) {
  const lines = [...new Set(metrics.map((metric) => metric.series))].map((series, index) => {
    const rounds = metrics.filter((metric) => metric.series === series);
    return { ...seriesLine(series, index, rounds), x: rounds.map(({ round }) => round) };
  });
  return (
    <Chart
      title="Round by round"
      note="the contenders take turns, so noise hits them alike"
      data={lines}
      x={{ ...titled("Round"), type: "category" }}
      y={{ ...titled("Samples a second"), rangemode: "tozero" }}
    />
  );
}

function Sweep({ result }: { result: Benchmark }) {
  const lines = [...new Set(result.sweep.map((point) => point.name))].map((name, index) => {
    const points = result.sweep.filter((point) => point.name === name);
    return { ...seriesLine(name, index, points), x: points.map(({ batch_size }) => batch_size) };
  });
  return (
    <Chart
      wide
      title="By batch size"
      note={result.basis}
      data={lines}
      x={{ ...titled("Samples in a batch"), type: "category" }}
      y={{ ...titled("Samples a second"), rangemode: "tozero" }}
    />
  );
}

function seriesLine(name: string, index: number, points: { throughput: number }[]) {
  const y = points.map(({ throughput }) => throughput);
  const line = {
    color: index ? NEUTRAL : PIPELINE,
    dash: ["solid", "solid", "dash", "dot"][index],
  };
  return { mode: "lines+markers", name: capitalised(name), y, line };
}
