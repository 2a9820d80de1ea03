import { pair } from "../format";
import type { Graph, ReceptiveField } from "../types";

const SIDE = 84;

/** The field of the output in the middle, drawn on the input. */
export function FieldOnInput({ graph, field }: { graph: Graph; field: ReceptiveField }) {
  const shape = graph.inputs.find(({ example }) => example?.length === 4)?.example;
  const first = graph.format === "onnx" || (shape && shape[1]! <= 4 && shape[3]! > 4);
  const lengths = shape?.slice(first ? 2 : 1).slice(0, 2);
  const starts = lengths?.map((length, axis) => {
    const [size, stride, padding] = [
      field.size[axis]!,
      field.stride[axis]!,
      field.padding[axis] ?? 0,
    ];
    return Math.max(0, Math.round(((length - size) / 2 + padding) / stride)) * stride - padding;
  });
  const frame = () => {
    const [top, left] = starts!.map((start) => Math.min(0, start));
    const [bottom, right] = starts!.map((start, axis) =>
      Math.max(lengths![axis]!, start + field.size[axis]!),
    );
    return `${left} ${top} ${right! - left!} ${bottom! - top!}`;
  };
  return (
    <div class="row field-on-input">
      {lengths && starts && (
        <svg
          width={SIDE}
          height={SIDE}
          viewBox={frame()}
          role="img"
          aria-label="The receptive field, as a box on the input"
        >
          <rect class="input" width={lengths[1]} height={lengths[0]} />
          <rect
            class="box"
            x={starts[1]}
            y={starts[0]}
            width={field.size[1]}
            height={field.size[0]}
          />
        </svg>
      )}
      <p class="grow">
        <strong>Receptive field {pair(field.size)}</strong>
        {lengths && ` on an input of ${pair(lengths)}`}
        <span class="muted">
          Stride {pair(field.stride)}, padding {pair(field.padding)}
          {field.padding.includes(null) && ", which depends on the input's size"}.
          {field.whole_input && " A global step before it also brings in the whole input."}
        </span>
      </p>
    </div>
  );
}
