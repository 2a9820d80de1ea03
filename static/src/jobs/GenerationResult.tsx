import { NEUTRAL, PIPELINE } from "../colours";
import { StageName, Stat, TableCard } from "../components/basics";
import { Chart, counting, titled } from "../components/Chart";
import { bytes, cores, figure, milliseconds, percent, plural } from "../format";
import type { Benchmark, Generated, StreamsPoint } from "../types";
import { contenderLines, Machines, ranOn, Skipped, unsplitOf, Verified } from "./benchmarkParts";
import { Headline, spreadOf, Steadiness } from "./Figures";
import { Timeline } from "./Timeline";

const RATE = "New tokens a second";

interface Props {
  result: Benchmark;
  load: Generated;
  trace?: string;
}

interface Contender {
  name: string;
  color: string;
  points: StreamsPoint[];
}

export function GenerationResult({ result, load, trace }: Props) {
  const { basis, loaded_latency_ms: between } = result;
  const baseline = unsplitOf(result);
  const contenders: Contender[] = [
    { name: "Pipeline", color: PIPELINE, points: result.by_streams! },
    ...(baseline ? [{ name: "Unsplit", color: NEUTRAL, points: baseline.by_streams! }] : []),
  ];
  const streams = plural(load.streams, "stream");
  const rates = contenders.flatMap(({ name, points }) =>
    points.map(({ streams, throughput }) => ({ name, x: streams, throughput })),
  );
  return (
    <div class="stack">
      <Headline result={result} />
      <div class="charts">
        <Chart
          title="Throughput against streams"
          note={`${basis}, over all streams`}
          {...contenderLines("Streams", RATE, rates)}
        />
        <FirstTokens contenders={contenders} />
      </div>
      <div class="card stats">
        <Stat
          label="Throughput"
          value={`${figure(result.throughput)} tokens/s`}
          note={`${basis}, ${streams} of ${load.new_tokens} new tokens on ${ranOn(result)}${spreadOf(result)}`}
        />
        <Stat
          label="First token"
          value={milliseconds(result.time_to_first_token_ms!)}
          note={`prompts of ${load.prompt_tokens}, read at ${figure(result.prompt_tokens_per_second!)} tokens/s`}
        />
        <Stat
          label="Between tokens, p50"
          value={milliseconds(between.p50)}
          note={`p95 ${figure(between.p95)}, p99 ${figure(between.p99)}`}
        />
        <Stat
          label="Unsplit"
          value={baseline ? `${figure(baseline.throughput)} tokens/s` : "Skipped"}
          note={baseline ? `measured, on ${baseline.target}` : "there was no room for it"}
        />
        <Stat
          label="Estimated"
          value={`${figure(result.predicted_throughput)} tokens/s`}
          note={result.prediction_basis}
        />
      </div>
      <Skipped result={result} />
      <div class="charts">
        <TokenGaps contenders={contenders} note={`median, with ${streams}`} />
        <Timeline
          spans={result.timeline}
          note={`${basis}; numbers are each stage's steps, grey is transfer, gaps are waiting`}
        />
      </div>
      <TableCard
        columns={[
          ...["Stage", "Target", "Cores", "A prompt>", "A step>", "Transfer>", "Busy>"],
          ...["Mean batch>", "Memory>", "Predicted>"],
        ]}
        rows={result.stages.map((stage, index) => [
          <StageName index={index} />,
          stage.target,
          cores(stage),
          ...[stage.prompt_ms!, stage.compute_ms, stage.transfer_ms].map(milliseconds),
          percent(stage.busy_share!),
          figure(stage.mean_batch!),
          ...[stage.memory_above_idle_bytes, stage.predicted_memory_bytes].map(bytes),
        ])}
      />
      <Steadiness result={result} rate={RATE} />
      <Machines result={result} />
      <p class="muted">
        Memory is the peak above an idle process, with {streams} filled to{" "}
        {plural(load.context, "token")}. Prompts are seeded random tokens.
      </p>
      <Verified result={result} trace={trace} />
    </div>
  );
}

function FirstTokens({ contenders }: { contenders: Contender[] }) {
  const data = contenders.map(({ name, color, points }) => {
    const times = points.map((point) => point.time_to_first_token_ms);
    return {
      type: "bar",
      name,
      x: points.map(({ streams }) => streams),
      y: times.map(({ p50 }) => p50),
      error_y: { array: times.map(({ p50, p95 }) => p95 - p50), symmetric: false, color },
      marker: { color },
    };
  });
  return (
    <Chart
      title="Time to the first token"
      note="median and p95, as all prompts come at once"
      data={data}
      x={{ ...titled("Streams"), type: "category" }}
      y={titled("Milliseconds")}
    />
  );
}

function TokenGaps({ contenders, note }: { contenders: Contender[]; note: string }) {
  const data = contenders.map(({ name, color, points }) => ({
    name,
    x0: 2,
    y: points.at(-1)!.token_gaps_ms,
    line: { color },
  }));
  const x = counting("New token", data[0]!.y.length + 1, 2);
  const y = { ...titled("Milliseconds"), rangemode: "tozero" };
  return <Chart wide title="Time between tokens" note={note} data={data} x={x} y={y} />;
}
