import { NEUTRAL, stageColour } from "../colours";
import { Chart, titled } from "../components/Chart";
import type { Span } from "../types";

export const stageAxis = { autorange: "reversed", type: "category", showgrid: false };
export const stageLabel = (index: number) => `Stage ${index + 1}`;

export function Timeline({ spans, note }: { spans: Span[]; note: string }) {
  const stages = new Set(spans.map((span) => span.stage)).size;
  const bars = {
    type: "bar",
    orientation: "h",
    y: spans.map((span) => stageLabel(span.stage)),
    base: spans.map((span) => span.start_ms),
    x: spans.map((span) => span.end_ms - span.start_ms),
    text: spans.map((span) => (span.action === "transfer" ? "" : span.batch)),
    textposition: "inside",
    insidetextanchor: "middle",
    textangle: 0,
    hovertext: spans.map(
      (span) => `${span.action} ${span.batch}: ${(span.end_ms - span.start_ms).toFixed(2)} ms`,
    ),
    hoverinfo: "text",
    marker: {
      color: spans.map((span) => (span.action === "transfer" ? NEUTRAL : stageColour(span.stage))),
      line: { color: "rgba(255,255,255,0.7)", width: 1 },
    },
  };
  return (
    <Chart
      wide
      title="Timeline"
      note={note}
      height={70 + 42 * stages}
      data={[bars]}
      x={titled("Milliseconds")}
      y={stageAxis}
      layout={{ barmode: "overlay", showlegend: false }}
    />
  );
}
