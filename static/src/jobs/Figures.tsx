/** How far a benchmark's figures can be trusted, and whose the gain is. */
import { Stat, TableCard } from "../components/basics";
import { capitalised, figure, milliseconds, moment, plural } from "../format";
import type { Baseline, Benchmark, FirstFigure } from "../types";

export const wholePercent = (share: number) => `${Math.round(100 * share)}%`;

export function Warning({ text }: { text?: string | null }) {
  return text ? (
    <p class="notice warning" role="status">
      {text}
    </p>
  ) : null;
}

/** The first sentence is the verdict. The summary ends with the warning, which stands apart. */
export function Headline({ result: { summary, warning } }: { result: Benchmark }) {
  const [verdict, ...reasons] = summary.replace(warning ?? "", "").split(/(?<=\.) (?=[A-Z])/);
  return (
    <>
      <p class="headline">
        {verdict} <span class="muted reasons">{reasons.join(" ")}</span>
      </p>
      <Warning text={warning} />
    </>
  );
}

export function FigureSoFar(props: { first: FirstFigure; awaitsBaselines: boolean }) {
  const { first, awaitsBaselines } = props;
  const { basis, streams } = first;
  return (
    <div class="card stats">
      <Stat
        label="The pipeline alone"
        value={`${figure(first.throughput)} ${streams ? "tokens" : "samples"}/s`}
        note={`${basis} in a first round${streams ? `, with ${plural(streams, "stream")}` : ""}`}
      />
      <Stat
        label={streams ? "Between tokens, p50" : "Latency, p50"}
        value={milliseconds(first.latency_ms)}
      />
      {awaitsBaselines && (
        <Stat label="Baselines" value="To come" note="in turns with the pipeline" />
      )}
    </div>
  );
}

/** What follows a throughput. Results of version 0.1.0 have no spread. */
export const spreadOf = ({ spread }: Benchmark) =>
  spread === undefined ? "" : `; rounds within ${wholePercent(spread)}`;

export const measuredWhen = ({ measured_at: at }: Baseline) =>
  at ? `measured earlier, ${moment(at)}` : "measured";

export const factor = (ratio: number) => `${ratio.toFixed(2)} ×`;

export function Gains({ result: { gains, speedup, baselines } }: { result: Benchmark }) {
  if (!gains || !speedup) return null;
  const own = `the format's own runtime${baselines[0]!.measured_at ? ", measured earlier" : ""}`;
  return (
    <div class="card stats">
      <Stat label="Speed-up" value={factor(speedup)} note={`over ${own}`} />
      <Stat
        label="From the runtime"
        value={factor(gains.runtime)}
        note={`unsplit on ${gains.runtime_target}`}
      />
      {gains.precision && (
        <Stat
          label="From fewer bits"
          value={factor(gains.precision)}
          note={`unsplit on ${gains.precision_target}`}
        />
      )}
      <Stat
        label="From the cut"
        value={factor(gains.cut)}
        note="over the best of the stages' runtimes"
      />
    </div>
  );
}

/** Each that ran, once. */
export function distinctBaselines({ baselines }: Benchmark) {
  const fastest = baselines.find(({ name }) => name === "fastest");
  return baselines
    .filter((baseline) => !baseline.same_as)
    .map((baseline) => {
      const isFastest = baseline.name === (fastest?.same_as ?? "fastest");
      const label = isFastest
        ? baseline.label.replace("the unsplit model on", "Fastest runtime,")
        : capitalised(baseline.label.replace(/^the /, ""));
      return { ...baseline, label: label + (baseline.measured_at ? " (earlier)" : "") };
    });
}

export function Steadiness({ result, rate }: { result: Benchmark; rate: string }) {
  if (result.spread === undefined) return null;
  const runs = [{ ...result, label: "This pipeline" }, ...distinctBaselines(result)];
  return (
    <TableCard
      columns={["Measured", `${rate}>`, "Spread of the rounds>", "Time lost to other work>"]}
      rows={runs.map(({ label, throughput, spread = 0, interference }) => [
        label,
        figure(throughput),
        wholePercent(spread),
        interference ? wholePercent(interference.share) : "–",
      ])}
    />
  );
}
