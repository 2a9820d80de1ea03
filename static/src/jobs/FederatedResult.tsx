import { PIPELINE } from "../colours";
import { Stat } from "../components/basics";
import { Chart, counting } from "../components/Chart";
import { bytes, chartText, figure, plural } from "../format";
import type { ClientShares, FederatedResult as Result, Job, JobEvent } from "../types";
import { earlierShade, figureName, historySoFar, HistoryTable, lengthOf } from "./History";
import { NewModel, Resume } from "./NewModel";

const LABELS: Record<string, string> = {
  loss: "clients' training",
  bytes_up: "up",
  bytes_down: "down",
};

export function FederatedResult({
  job,
  events,
}: {
  job: Job & { kind: "federate" };
  events: JobEvent[];
}) {
  const { result } = job;
  const rounds = events.filter((event) => "round" in event && "values" in event);
  const history =
    result?.history ??
    historySoFar(
      job,
      rounds.map(({ round, values }) => [round, values]),
    );
  const layout = { showlegend: true, ...earlierShade(job, 0.5) };
  const division = result?.division ?? events.findLast((event) => "sizes" in event);
  const chart = (title: string, note: string, wanted: (name: string) => boolean) => {
    const data = Object.keys(history)
      .filter(wanted)
      .map((name) => ({
        mode: history[name]!.length > 40 ? "lines" : "lines+markers",
        name: chartText(LABELS[name] ?? figureName(name, job)),
        x0: 1,
        y: history[name],
      }));
    const [x, y] = [counting("Round", lengthOf(history)), { rangemode: "tozero" }];
    return (
      data.length > 0 && (
        <Chart title={title} note={note} height={200} data={data} x={x} y={y} layout={layout} />
      )
    );
  };
  return (
    <div class="stack">
      <Resume job={job} />
      {result && <p class="headline">{result.summary}</p>}
      {result && <NewModel job={job} adjective="trained" />}
      <div class="charts">
        {chart("Loss", "measured", (name) => name.endsWith("loss"))}
        {chart("Central test metrics", "measured", isMetric)}
        {chart(
          "Seconds a round",
          `${result?.basis ?? "so far"}, without the test`,
          (name) => name === "seconds",
        )}
        {chart("Bytes for each client", "counted from tensor sizes", (name) =>
          name.startsWith("bytes_"),
        )}
        {division && <Holdings {...division} classes={result?.classes ?? []} />}
      </div>
      {result && <Costs result={result} />}
      <HistoryTable job={job} history={history} />
    </div>
  );
}

const isMetric = (name: string) => name.startsWith("val_") && !name.endsWith("loss");

function Costs({ result }: { result: Result }) {
  const { round_seconds: seconds, history } = result;
  const total = (name: string) =>
    history[name]!.reduce((sum: number, value) => sum + (value ?? 0), 0);
  const mean = (name: string) => bytes(total(name) / history[name]!.length);
  return (
    <div class="card stats">
      <Stat
        label="A round"
        value={`${figure(seconds.mean)} s ± ${figure(seconds.standard_deviation)}`}
        note={`${result.basis}; the first took ${figure(seconds.first)} s`}
      />
      <Stat label="Set-up" value={`${figure(result.setup_seconds)} s`} note={result.basis} />
      <Stat
        label="Simulated clients"
        value={`${result.clients_per_round} of ${result.clients} a round`}
        note={`on ${plural(result.workers, "worker")}; ${total("dropped")} dropped out, ${total("non_finite")} not finite`}
      />
      <Stat
        label="A client sends"
        value={mean("bytes_up")}
        note={`a round, and gets ${mean("bytes_down")}; counted`}
      />
    </div>
  );
}

function Holdings({ sizes, by_class, classes }: ClientShares & { classes: string[] }) {
  const width = by_class?.[0]!.length ?? 0;
  const data = by_class
    ? by_class[0]!.map((_, label) => ({
        type: "bar",
        name: chartText(classes[label] ?? `class ${label}`),
        x0: 1,
        y: by_class.map((held) => held[label]),
        marker: { color: `hsl(${(label * 360) / width}, 50%, ${label % 2 ? 42 : 68}%)` },
      }))
    : [{ type: "bar", x0: 1, y: sizes, marker: { color: PIPELINE } }];
  return (
    <Chart
      wide
      title="Who holds what"
      note={`samples of ${plural(sizes.length, "simulated client")}${by_class ? ", by class" : ""}`}
      data={data}
      x={counting("Client", sizes.length)}
      y={counting(
        "Samples",
        sizes.reduce((a, b) => Math.max(a, b)),
        0,
      )}
      layout={{ barmode: "stack", showlegend: width > 0 && width <= 12 }}
    />
  );
}
