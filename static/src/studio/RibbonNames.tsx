import { numberOf } from "./blocks";
import { firstToFit, fitted } from "./fitting";
import type { Segment } from "./ribbonAxis";

/** Anything narrower is left blank. */
const NARROWEST = 8;

interface Props {
  segments: Segment[];
  xs: number[];
  top: number;
  height: number;
}

/** The blocks' names under the bars, with those of their layers above them. */
export function RibbonNames({ segments, xs, top, height }: Props) {
  const cell = (segment: Segment, y: number, tall: number) => {
    const { start, end, scope } = segment;
    const [x, width] = [xs[start]!, xs[end]! - xs[start]!];
    const text = width >= NARROWEST && labelIn(segment, width - 4);
    if (width < NARROWEST || !(text || scope)) return null;
    return (
      <g class="block-name" data-name={scope?.name} data-end={end}>
        <rect x={x + 1} y={y + 1} width={width - 2} height={tall - 1} rx={3} />
        <text x={x + width / 2} y={y + tall / 2 + 4.5} text-anchor="middle">
          {text}
        </text>
      </g>
    );
  };
  return (
    <>
      {segments.flatMap((segment) =>
        segment.parts.length
          ? [
              ...segment.parts.map((part) => cell(part, top, height / 2)),
              cell(segment, top + height / 2, height / 2),
            ]
          : cell(segment, top, height),
      )}
    </>
  );
}

function labelIn({ label, scope }: Segment, room: number): string | undefined {
  if (!scope) return room > 40 ? fitted(label, room, "detail") : firstToFit([label], room);
  // By its length, so that `layer 9` and `layer 10` are shortened alike.
  const widest = label.replace(/\d+(?=\D*$)/, (number) => number.padStart(2, "0"));
  if (firstToFit([widest], room)) return label;
  return firstToFit([numberOf(scope)], room) ?? fitted(label, room, "detail", "start");
}
