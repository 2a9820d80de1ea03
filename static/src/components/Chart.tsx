import { useEffect, useState } from "preact/hooks";

import { SERIES } from "../colours";
import { chartText, figure } from "../format";
import { useSize } from "../hooks";
import { ErrorNotice } from "./basics";

type Options = Record<string, unknown>;

interface Plotly {
  react(element: Element, data: Options[], layout: Options, config: Options): Promise<unknown>;
}

let loading: Promise<Plotly> | undefined;

/** The script is large, so only pages with a chart fetch it. */
function loadPlotly(): Promise<Plotly> {
  return (loading ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = "/static/plotly/plotly.min.js";
    script.onload = () => resolve((window as unknown as { Plotly: Plotly }).Plotly);
    script.onerror = () => reject(new Error("The charts could not be loaded. Reload the page."));
    document.head.append(script);
  }));
}

interface Props {
  title: string;
  note?: string;
  wide?: boolean;
  height?: number;
  data: Options[];
  x?: Options;
  y?: Options;
  layout?: Options;
}

export function Chart({ title, note, wide, height = 240, data, x, y, layout }: Props) {
  const { ref, width } = useSize<HTMLDivElement>();
  const [error, setError] = useState<string>();
  useEffect(() => {
    const style = getComputedStyle(document.body);
    const line = style.getPropertyValue("--line");
    const axis = { gridcolor: line, zerolinecolor: line, automargin: true };
    const whole = {
      width,
      height,
      margin: { l: 8, r: 16, t: 8, b: 8 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: style.fontFamily, size: 12, color: style.color },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      xaxis: { ...axis, ...x },
      yaxis: { ...axis, ticklabelstandoff: 6, ...y },
      colorway: SERIES,
      ...layout,
    };
    loadPlotly()
      .then(
        (plotly) =>
          ref.current && plotly.react(ref.current, data, whole, { displayModeBar: false }),
      )
      .catch((failure: Error) => setError(failure.message));
  }, [JSON.stringify([data, x, y, layout]), width]);
  return (
    <figure class={`card chart ${wide ? "wide" : ""}`}>
      <figcaption>
        <strong>{title}</strong> <span class="muted">{note}</span>
      </figcaption>
      <ErrorNotice error={error} />
      <div ref={ref} style={{ height: `${height}px` }} />
    </figure>
  );
}

interface Bar {
  label: string;
  value: number;
  colour?: string;
}

/** On a phone, a label on one line would leave no room for its bar. */
const linesOf = (label: string) =>
  label
    .split("\n")
    .flatMap((line) => (innerWidth < 500 ? line.match(/\S.{0,17}(?=\s|$)|\S+/g)! : line));

/** Each bar has its figure beside it, where it stays legible however short the bar is. */
export function BarChart({ bars, x, y, ...chart }: Omit<Props, "data"> & { bars: Bar[] }) {
  const values = bars.map(({ value }) => value);
  const labels = bars.map(({ label }) => linesOf(label));
  const rowHeight = Math.max(40, ...labels.map((lines) => 8 + 16 * lines.length));
  const trace = {
    type: "bar",
    orientation: "h",
    textposition: "outside",
    cliponaxis: false,
    y: labels.map((lines) => lines.map(chartText).join("<br>")),
    x: values,
    text: values.map(figure),
    marker: { color: bars.map(({ colour }) => colour) },
  };
  return (
    <Chart
      height={50 + rowHeight * bars.length}
      {...chart}
      data={[trace]}
      x={{ ...x, range: [0, 1.2 * Math.max(...values)] }}
      y={{ autorange: "reversed", type: "category", showgrid: false, ...y }}
    />
  );
}

export const titled = (text: string) => ({ title: { text, standoff: 8 } });

/** An axis of whole numbers. Over a few of them, Plotly would put ticks in between. */
export function counting(title: string, last: number, first = 1) {
  const count = Math.max(1, last - first + 1);
  const ticks =
    count > 12
      ? { exponentformat: "none", separatethousands: true }
      : { tickvals: Array.from({ length: count }, (_, index) => first + index) };
  return { ...titled(title), ...ticks, autorangeoptions: { include: [first, first + count - 1] } };
}
