import { NEUTRAL, stageColour } from "../colours";
import { Chart, titled } from "../components/Chart";
import type { Span } from "../types";

export const stageAxis = { autorange: "reversed", type: "category", showgrid: false };
export const stageLabel = (index: number) => `Stage ${index + 1}`;

const INITIALS: Record<string, string> = {
  forward: "F",
  backward: "B",
  "forward and backward": "FB",
  "weight gradients": "W",
};
const isOverhead = (span: Span) => span.action === "transfer" || span.action === "update";
const isBackward = (span: Span) => span.action === "backward" || span.action === "weight gradients";
// A link receives above its stage's bars and sends below them, while the stage computes.
const LANES = { receiving: [-0.44, 0.16], computing: [-0.26, 0.52], sending: [0.28, 0.16] };

export function Timeline({ spans, note }: { spans: Span[]; note: string }) {
  const stages = new Set(spans.map((span) => span.stage)).size;
  const linked = new Set(spans.filter((span) => span.direction).map((span) => span.stage));
  const lanes = spans.map((span) =>
    linked.has(span.stage) ? LANES[span.direction ?? "computing"] : [-0.4, 0.8],
  );
  const bars = {
    type: "bar",
    orientation: "h",
    offset: lanes.map(([offset]) => offset),
    width: lanes.map(([, width]) => width),
    y: spans.map((span) => stageLabel(span.stage)),
    base: spans.map((span) => span.start_ms),
    x: spans.map((span) => span.end_ms - span.start_ms),
    text: spans.map((span) =>
      isOverhead(span) ? "" : `${INITIALS[span.action] ?? ""}${span.batch}`,
    ),
    textposition: "inside",
    insidetextanchor: "middle",
    textangle: 0,
    hovertext: spans.map(
      (span) =>
        `${span.direction ?? span.action} ${span.batch}: ${(span.end_ms - span.start_ms).toFixed(2)} ms`,
    ),
    hoverinfo: "text",
    marker: {
      color: spans.map((span) => (isOverhead(span) ? NEUTRAL : stageColour(span.stage))),
      opacity: spans.map((span) => (isBackward(span) ? 0.6 : 1)),
      line: { color: "rgba(255,255,255,0.7)", width: 1 },
    },
  };
  return (
    <Chart
      wide
      title="Timeline"
      note={note + (linked.size ? "; a link receives above and sends below" : "")}
      height={70 + (linked.size ? 56 : 42) * stages}
      data={[bars]}
      x={titled("Milliseconds")}
      y={stageAxis}
      layout={{ barmode: "overlay", showlegend: false }}
    />
  );
}
