import { useState } from "preact/hooks";

import { NEUTRAL, stageColour } from "../colours";
import { bytes, figure, milliseconds, shorten, some } from "../format";
import { useSize } from "../hooks";
import type { CutComparison, NarrowCut, TradeFigures } from "../types";

export type Objective = keyof CutComparison["best"];
type Part = TradeFigures["limited_by"];

interface Props {
  comparison: CutComparison;
  objective: Objective;
  /** The index of the split's cut, or a half where it lies between two. */
  current?: number;
  onPick?: (index: number) => void;
}

const MARGIN = { left: 52, right: 118, top: 20, bottom: 38 };
const LETTER_WIDTH = 6.2;
const LABEL_HEIGHT = 42;
const KEY_STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1, Home: -1e6, End: 1e6 };

const isUsable = (figures: TradeFigures) =>
  !figures.over_memory.length && !figures.cannot_run.length;

function namesOf({ split, all_on_device }: CutComparison) {
  const isPair = split === 1 && !all_on_device.others_ms;
  const [device, server] = isPair ? ["device", "server"] : [`stage ${split}`, `stage ${split + 1}`];
  return {
    parts: { device, link: "link", server, others: "other stages" },
    onDevice: isPair ? "All on the device" : `Both on ${device}`,
    onServer: isPair ? "Send the input" : `Both on ${server}`,
  };
}

/** Where two labels go that belong at these levels, so that neither covers the other. */
function apart([first, second]: number[], lowest: number): number[] {
  const half = Math.max(LABEL_HEIGHT, Math.abs(first! - second!)) / 2;
  const middle = Math.min(lowest - half, Math.max(half, (first! + second!) / 2));
  return first! <= second! ? [middle - half, middle + half] : [middle + half, middle - half];
}

function hindrances(figures: TradeFigures, names: Record<Part, string>): string[] {
  return [
    ...figures.over_memory.map((part) => `over the memory limit (${names[part]})`),
    ...figures.cannot_run.map((part) => `cannot run (${names[part]})`),
  ];
}

/** Round values from 0 to at least `most`. */
function ticksTo(most: number): number[] {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = power * [1, 2, 5, 10].find((times) => most / (power * times) <= 5.001)!;
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

/** Each layer's name under its own cuts, as far as there is room. */
function layerLabels(cuts: NarrowCut[], slot: number) {
  const nameOf = (cut: NarrowCut) => cut.layer ?? cut.after.at(-1)!;
  const labels: { text: string; middle: number; row: number; width: number }[] = [];
  const free = [-MARGIN.left, -MARGIN.left];
  for (let first = 0, end = 1; end <= cuts.length; end++) {
    if (cuts[end] && nameOf(cuts[end]!) === nameOf(cuts[first]!)) continue;
    const text = shorten(nameOf(cuts[first]!), 18);
    const half = (text.length * LETTER_WIDTH) / 2 + 5;
    const middle = (slot * (first + end)) / 2;
    // A second row helps a few long names, and would only crowd many.
    const row = free.slice(0, slot > 30 ? 2 : 1).findIndex((from) => middle - half >= from);
    if (row >= 0) {
      labels.push({ text, middle, row, width: slot * (end - first) - 4 });
      free[row] = middle + half;
    }
    first = end;
  }
  return labels;
}

export function CutPlot({ comparison, objective, current, onPick }: Props) {
  const { cuts, split, unit, sent_input: sent } = comparison;
  const { ref, width, height } = useSize<HTMLDivElement>();
  const [pointed, setPointed] = useState<number>();
  const names = namesOf(comparison);
  const colours = {
    device: stageColour(split - 1),
    link: "var(--link-time)",
    server: stageColour(split),
    others: `${NEUTRAL}55`,
  };
  const parts = (Object.keys(colours) as Part[]).filter(
    (part) => part !== "others" || comparison.all_on_device.others_ms,
  );
  const isLatency = objective === "latency";
  const valueOf = (own: TradeFigures) => (isLatency ? own.latency_ms : own.throughput);
  const said = (own: TradeFigures) =>
    isLatency ? milliseconds(own.latency_ms) : `${figure(own.throughput)} ${unit}s/s`;
  const lines = [
    { name: names.onDevice, figures: comparison.all_on_device, side: "near" },
    { name: names.onServer, figures: comparison.all_on_server, side: "far" },
  ] as const;

  // A few very slow cuts would flatten those that matter, so they run off the top.
  const values = cuts.map(valueOf);
  const highest = Math.max(...values, ...lines.map(({ figures }) => valueOf(figures)));
  const best = comparison.best[objective];
  const typical = values.toSorted((a, b) => a - b)[values.length >> 1]!;
  const ticks = ticksTo(Math.min(highest, isLatency ? 2.5 * typical : 3 * Math.max(...values)));
  const top = ticks.at(-1)!;
  const across = Math.max(1, width - MARGIN.left - MARGIN.right);
  const tall = Math.max(1, height - MARGIN.top - MARGIN.bottom);
  const slot = across / cuts.length;
  const bar = Math.min(44, 0.76 * slot);
  const y = (value: number) => tall * (1 - Math.min(value, top) / top);
  const levels = lines.map(({ figures }) => y(valueOf(figures)));
  const labelLevels = apart(levels, tall);

  const pieces = (cut: NarrowCut) => {
    if (!isLatency) return [{ part: cut.limited_by, from: 0, to: cut.throughput }];
    let to = 0;
    return parts.map((part) => ({ part, from: to, to: (to += cut[`${part}_ms`]) }));
  };
  const describe = (cut: NarrowCut) => {
    const times = parts.map((part) => `${names.parts[part]}: ${figure(cut[`${part}_ms`])}`);
    return [
      `After ${some(cut.after, 2)}: ${said(cut)}`,
      isLatency ? ` (${times.join(", ")})` : ` (limit: ${names.parts[cut.limited_by]})`,
      `, sends ${bytes(cut.sent_bytes)}`,
      ...hindrances(cut, names.parts).map((text) => `, ${text}`),
    ].join("");
  };
  const selected = Number.isInteger(current) ? current : undefined;
  const shown = cuts[pointed ?? selected ?? -1];
  const step = (event: KeyboardEvent) => {
    const by = KEY_STEPS[event.key];
    if (!by || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const round = by > 0 ? Math.floor : Math.ceil;
    const next = current === undefined ? (best ?? 0) : round(current) + by;
    setPointed(undefined);
    onPick?.(Math.max(0, Math.min(cuts.length - 1, next)));
  };

  return (
    <>
      <div class="plot" ref={ref}>
        <svg
          width={width}
          height={height}
          tabindex={0}
          role="listbox"
          aria-label={`Cuts for split ${split}`}
          aria-orientation="horizontal"
          aria-disabled={!onPick}
          aria-activedescendant={selected === undefined ? undefined : `cut-${selected}`}
          onKeyDown={step}
          onPointerLeave={() => setPointed(undefined)}
        >
          <g transform={`translate(${MARGIN.left} ${MARGIN.top})`}>
            <g class="axes" aria-hidden="true">
              <text x={-MARGIN.left + 4} y={-10}>
                {isLatency ? "ms" : `${unit}s/s`}
              </text>
              {ticks.map((tick) => (
                <>
                  <line x2={across} y1={y(tick)} y2={y(tick)} />
                  <text x={-6} y={y(tick) + 4} text-anchor="end">
                    {figure(tick)}
                  </text>
                </>
              ))}
              {layerLabels(cuts, slot).map(({ text, middle, row, width: span }) => (
                <g transform={`translate(${middle} ${tall + 12})`}>
                  <line class="layer" x1={-span / 2} x2={span / 2} />
                  <text y={12 + 12 * row} text-anchor="middle">
                    {text}
                  </text>
                </g>
              ))}
            </g>
            {cuts.map((cut, index) => (
              <g
                id={`cut-${index}`}
                class="cut"
                role="option"
                aria-selected={index === selected}
                aria-label={describe(cut)}
                data-usable={isUsable(cut)}
                transform={`translate(${slot * (index + 0.5)} 0)`}
                onPointerMove={() => setPointed(index)}
                onClick={() => onPick?.(index)}
              >
                <rect class="column" x={-slot / 2} width={slot} height={tall + 10} />
                {pieces(cut).map(({ part, from, to }) => (
                  <rect
                    class="piece"
                    x={-bar / 2}
                    width={bar}
                    y={y(to)}
                    height={y(from) - y(to)}
                    fill={colours[part]}
                  />
                ))}
                {valueOf(cut) > top && <path class="beyond" d="M-3 -2 h6 l-3 -5 z" />}
                {!isUsable(cut) && <path class="cross" d={`M-2.5 ${tall + 3} l5 5 m0 -5 l-5 5`} />}
                {index === best && (
                  <text class="best" y={y(valueOf(cut)) - 4} text-anchor="middle">
                    ★
                  </text>
                )}
              </g>
            ))}
            <g class="marks" aria-hidden="true">
              {current !== undefined && (
                <g class="current" transform={`translate(${slot * (current + 0.5)} 0)`}>
                  {selected === undefined && <line y2={tall} />}
                  <text y={-9} text-anchor="middle">
                    Split {split}
                  </text>
                </g>
              )}
              {lines.map(({ name, figures, side }, index) => (
                <g class={`unsplit ${side}`}>
                  {valueOf(figures) <= top && (
                    <line x2={across + 4} y1={levels[index]} y2={levels[index]} />
                  )}
                  <text transform={`translate(${across + 8} ${labelLevels[index]})`}>
                    <tspan class="name">{name}</tspan>{" "}
                    <tspan x={0} dy={13}>
                      {valueOf(figures) > top && "↑ "}
                      {said(figures)}
                      {side === "far" && sent && ` as ${sent.form.replace("UTF-8 ", "")}`}
                    </tspan>{" "}
                    <tspan class="remark" x={0} dy={13}>
                      {figures.over_memory.length
                        ? "does not fit"
                        : !isUsable(figures) && "cannot run"}
                    </tspan>
                  </text>
                </g>
              ))}
            </g>
          </g>
        </svg>
      </div>
      <p class="legend muted">
        {!isLatency && <span>Limited by</span>}
        {parts.map((part) => (
          <span class="nowrap">
            <i class="swatch" style={{ background: colours[part] }} />
            {names.parts[part]}
          </span>
        ))}
        {best !== null && <span>★ best</span>}
        {!cuts.every(isUsable) && (
          <span>
            <span class="error">✕</span> does not fit
            {cuts.some((cut) => cut.cannot_run.length) && " or run"}
          </span>
        )}
      </p>
      <p class="readout">
        {shown ? (
          describe(shown)
        ) : (
          <span class="muted">Click a bar, or use the arrow keys, to put the split there.</span>
        )}
      </p>
    </>
  );
}
