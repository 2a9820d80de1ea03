import { NEUTRAL, PIPELINE, SERIES, stageColour } from "../colours";
import { StageName, Stat, WideTable } from "../components/basics";
import { Chart, titled } from "../components/Chart";
import { bytes, figure, milliseconds, percent } from "../format";
import type { DeploymentFigures, ServedSecond, ServedStage } from "../types";

const HISTORY_SECONDS = 120;
const RATES = "measured over the last 10 s";
const TIMES = "measured over the last 60 s";

const orDash = (value: number | null, show: (value: number) => string) =>
  value === null ? "–" : show(value);
const whole = (value: number) => value.toLocaleString("en");

interface Props {
  figures: DeploymentFigures;
  generates: boolean;
}

export function LiveFigures({ figures, generates }: Props) {
  const { latency_ms: latency, requests, stages } = figures;
  return (
    <>
      <div class="card stats">
        <Stat label="Requests a second" value={figure(figures.requests_per_second)} note={RATES} />
        {generates && (
          <Stat label="Tokens a second" value={figure(figures.tokens_per_second)} note={RATES} />
        )}
        <Stat label="Latency, p50" value={orDash(latency.p50, milliseconds)} note={TIMES} />
        <Stat label="Latency, p95" value={orDash(latency.p95, milliseconds)} note={TIMES} />
        <Stat
          label="In the queue"
          value={whole(figures.waiting)}
          note={`now, and ${figures.running} being answered`}
        />
        <Stat
          label="Failed"
          value={whole(requests.failed)}
          note={`since it started, with ${whole(requests.answered)} answered, ${whole(requests.refused)} refused and ${whole(requests.abandoned)} abandoned`}
        />
      </div>
      <History history={figures.history} generates={generates} />
      <section class="card stack" aria-label="Stages">
        <h2>
          Stages <span class="muted note">means for a call, {TIMES}</span>
        </h2>
        <WideTable
          columns={[
            ...["Stage", "Machine", "Target", "State", "Share of computing"],
            ...["Computing>", "Travelling>", "Sent and received>"],
          ]}
          rows={stages.map((stage, index) => [
            <StageName index={index} />,
            stage.machine ?? <span class="muted">The worker</span>,
            stage.target,
            <StageState stage={stage} />,
            <Share share={stage.share} index={index} />,
            orDash(stage.compute_ms, milliseconds),
            orDash(stage.transfer_ms, milliseconds),
            orDash(stage.bytes, bytes),
          ])}
        />
      </section>
    </>
  );
}

function StageState({ stage: { problem, losses } }: { stage: ServedStage }) {
  return (
    <>
      <span class={`badge ${problem ? "warning" : "succeeded"}`}>{problem ? "Away" : "Ready"}</span>{" "}
      <span class="muted problem">{problem ?? (losses ? `lost ${losses}× so far` : "")}</span>
    </>
  );
}

function Share({ share, index }: { share: number | null; index: number }) {
  return (
    <span class="score">
      <span class="share" aria-hidden="true">
        <span style={{ width: percent(share ?? 0), background: stageColour(index) }} />
      </span>
      {orDash(share, percent)}
    </span>
  );
}

function History({ history, generates }: { history: ServedSecond[]; generates: boolean }) {
  const x = history.map((_, index) => history.length - index);
  const of = (key: keyof ServedSecond) => history.map((second) => second[key]);
  const bars = (name: string, key: keyof ServedSecond, color?: string) => ({
    type: "bar",
    width: 1,
    name,
    x,
    y: of(key),
    marker: { color },
  });
  // An idle chart would otherwise count in fractions, and below zero.
  const from0 = (...keys: (keyof ServedSecond)[]) => {
    const sums = history.map((second) => keys.reduce((sum, key) => sum + (second[key] ?? 0), 0));
    return { range: [0, Math.max(4, 1.1 * Math.max(0, ...sums))], fixedrange: true };
  };
  const common = {
    height: 150,
    note: "measured, last 2 min",
    x: { ...titled("Seconds ago"), range: [HISTORY_SECONDS + 1, 0], fixedrange: true },
  };
  const failed = history.some((second) => second.failed)
    ? [bars("Failed", "failed", SERIES[1])]
    : [];
  return (
    <div class="history">
      <Chart
        {...common}
        title="Requests a second"
        data={[bars("Answered", "requests", PIPELINE), ...failed]}
        y={from0("requests", "failed")}
        layout={{ barmode: "stack" }}
      />
      {generates && (
        <Chart
          {...common}
          title="Tokens a second"
          data={[bars("Tokens", "tokens", PIPELINE)]}
          y={from0("tokens")}
        />
      )}
      <Chart
        {...common}
        title="Median latency, ms"
        data={[{ mode: "markers", x, y: of("latency_ms"), marker: { color: NEUTRAL } }]}
        y={from0("latency_ms")}
      />
    </div>
  );
}
