/** What the results of benchmarks share, whether a model is called or generates. */
import { NEUTRAL, PIPELINE } from "../colours";
import { TableCard } from "../components/basics";
import { titled } from "../components/Chart";
import { capitalised } from "../format";
import type { Benchmark } from "../types";
import { verdict } from "./Verification";

export const unsplitOf = (result: Benchmark) =>
  result.baselines.find(({ name }) => name === "unsplit");

export function Skipped({ result }: { result: Benchmark }) {
  const rows = result.skipped_baselines?.map(({ label, reason }) => [capitalised(label), reason]);
  return rows?.length ? <TableCard columns={["Skipped baseline", "Why"]} rows={rows} /> : null;
}

export function Verified({ result, trace }: { result: Benchmark; trace?: string }) {
  return (
    <p class="muted">
      {verdict(result.verification)} {trace && <a href={trace}>Download the trace for Perfetto</a>}
    </p>
  );
}

/** A line of throughputs for each name. The first is the pipeline's. */
export function contenderLines(
  axis: string,
  rate: string,
  points: { name: string; x: number; throughput: number }[],
) {
  const data = [...new Set(points.map(({ name }) => name))].map((name, index) => {
    const onLine = points.filter((point) => point.name === name);
    return {
      mode: "lines+markers",
      name: capitalised(name),
      x: onLine.map(({ x }) => x),
      y: onLine.map(({ throughput }) => throughput),
      line: { color: index ? NEUTRAL : PIPELINE, dash: ["solid", "solid", "dash", "dot"][index] },
    };
  });
  return {
    data,
    x: { ...titled(axis), type: "category" },
    y: { ...titled(rate), rangemode: "tozero" },
  };
}
