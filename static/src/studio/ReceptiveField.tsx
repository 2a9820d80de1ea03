import { shape } from "../format";
import { FORMATS } from "../options";
import type { Graph, ReceptiveField } from "../types";

const SIDE = 84;

/** Along one axis: the field of the output in the middle, and a frame for it and the input. */
function span(lengths: number[], field: ReceptiveField, axis: number) {
  const [length, size, stride] = [lengths[axis]!, field.size[axis]!, field.stride[axis]!];
  const padding = field.padding[axis] ?? 0;
  const middle = Math.max(0, Math.round(((length - size) / 2 + padding) / stride));
  const start = middle * stride - padding;
  const from = Math.min(0, start);
  return { length, size, start, from, extent: Math.max(length, start + size) - from };
}

function Sketch({ rows, columns }: Record<"rows" | "columns", ReturnType<typeof span>>) {
  const frame = `${columns.from} ${rows.from} ${columns.extent} ${rows.extent}`;
  const label = "The receptive field, as a box on the input";
  return (
    <svg width={SIDE} height={SIDE} viewBox={frame} role="img" aria-label={label}>
      <rect class="input" width={columns.length} height={rows.length} />
      <rect class="box" x={columns.start} y={rows.start} width={columns.size} height={rows.size} />
    </svg>
  );
}

export function FieldOnInput({ graph, field }: { graph: Graph; field: ReceptiveField }) {
  const image = graph.inputs.find(({ example }) => example?.length === 4)?.example;
  const hasFewChannelsFirst = image && image[1]! <= 4 && image[3]! > 4;
  const channelsFirst = FORMATS[graph.format]?.channels_first || hasFewChannelsFirst;
  const lengths = channelsFirst ? image?.slice(2) : image?.slice(1, 3);
  return (
    <div class="row field-on-input">
      {lengths && <Sketch rows={span(lengths, field, 0)} columns={span(lengths, field, 1)} />}
      <p class="grow">
        <strong>Receptive field {shape(field.size)}</strong>
        {lengths && ` on an input of ${shape(lengths)}`}
        <span class="muted">
          Stride {shape(field.stride)}, padding {shape(field.padding)}
          {field.padding.includes(null) && ", which depends on the input's size"}.
          {field.whole_input && " A global step before it also brings in the whole input."}
        </span>
      </p>
    </div>
  );
}
