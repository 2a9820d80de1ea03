/** What the results of benchmarks share, whether a model is called or generates. */
import { NEUTRAL, PIPELINE } from "../colours";
import { StageName, TableCard } from "../components/basics";
import { titled } from "../components/Chart";
import { bytes, capitalised, figure, milliseconds, plural, some } from "../format";
import type { Benchmark } from "../types";
import { verdict } from "./Verification";

export const unsplitOf = (result: Benchmark) =>
  result.baselines.find(({ name }) => name === "unsplit");

const machinesOf = ({ stages }: Benchmark) => [
  ...new Set(stages.flatMap((stage) => (stage.ran_on ? [stage.machine!] : []))),
];

export const isOnMachines = (result: Benchmark) => machinesOf(result).length > 0;

/** What follows "measured on". */
export function ranOn(result: Benchmark) {
  const here = result.stages.some((stage) => !stage.ran_on) ? ["this computer"] : [];
  return isOnMachines(result)
    ? some([...machinesOf(result), ...here])
    : plural(result.cores, "core");
}

export function Machines({ result }: { result: Benchmark }) {
  const rows = result.stages.flatMap(({ ran_on: own, ...stage }, index) => {
    if (!own) return [];
    const link = own.bandwidth_mbps ? `${figure(own.bandwidth_mbps)} Mbit/s` : "–";
    return [
      [
        <StageName index={index} />,
        stage.machine + (own.was_shared ? ", beside other work" : ""),
        ...[own.cores, bytes(own.memory_bytes), link, stage.threads],
        `${bytes(stage.received_bytes!)} in ${milliseconds(stage.receiving_ms!)}`,
        `${bytes(stage.sent_bytes!)} in ${milliseconds(stage.sending_ms!)}`,
      ],
    ];
  });
  const columns = ["Stage", "Measured on", "Its cores>", "Its memory>", "Its link>", "Threads>"];
  return rows.length ? (
    <TableCard columns={[...columns, "Received>", "Sent>"]} rows={rows} />
  ) : null;
}

/** Results from before the runtime was predicted have only weights and tensors together. */
export function StageMemory({ result }: { result: Benchmark }) {
  const hasParts = result.stages.every((stage) => stage.predicted_memory);
  const rows = result.stages.map(({ predicted_memory: parts, ...stage }, index) => [
    <StageName index={index} />,
    ...(parts ? [bytes(parts.weight_bytes), bytes(parts.tensor_bytes)] : []),
    ...(parts ? [parts.runtime_bytes ? bytes(parts.runtime_bytes) : "none, emulated"] : []),
    ...(parts ? [bytes(parts.process_bytes) + (parts.is_measured ? ", as last time" : "")] : []),
    ...[stage.peak_memory_bytes, stage.memory_above_idle_bytes].map(bytes),
    bytes(stage.predicted_memory_bytes),
  ]);
  const columns = [
    ...(hasParts ? ["Weights>", "Tensors>", "Runtime>", "Predicted process>"] : []),
    ...["Peak memory>", "Above an idle process>"],
    hasParts ? "Predicted above idle>" : "Predicted, without its runtime>",
  ];
  return <TableCard columns={["Stage", ...columns]} rows={rows} />;
}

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

const DASHES = ["solid", "solid", "dash", "dot", "dashdot", "longdash"];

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
      line: { color: index ? NEUTRAL : PIPELINE, dash: DASHES[index] },
    };
  });
  return {
    data,
    x: { ...titled(axis), type: "category" },
    y: { ...titled(rate), rangemode: "tozero" },
  };
}
