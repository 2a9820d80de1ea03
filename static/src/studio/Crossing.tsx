import { bytes, plural, shape } from "../format";
import type { Outline, PlanEstimate, SplitEstimate } from "../types";
import { removeCut, sendCut, type Transfer } from "./draft";
import { namedShape } from "./outline";
import type { Editor } from "./usePlan";

type Tensor = SplitEstimate["tensors"][number];

interface Props {
  index: number;
  editor: Editor;
  estimate?: PlanEstimate;
  training: boolean;
}

const TRANSFERS: Transfer[] = [undefined, "float16", "int8"];
/** Of the largest tensor. Smaller ones are masks, sizes and the like. */
const HELPER_SHARE = 0.05;

function inShort(tensors: Tensor[], dimensions?: Outline["dimensions"]): string {
  const largest = Math.max(...tensors.map((tensor) => tensor.bytes ?? 0));
  const main = tensors.filter((tensor) => (tensor.bytes ?? 0) >= HELPER_SHARE * largest);
  const [first, ...others] = new Set(main.map((tensor) => namedShape(tensor, dimensions)));
  if (!first) return "nothing crosses";
  if (others.length) return plural(tensors.length, "tensor");
  const helpers = tensors.length - main.length;
  const alike =
    main.length > 1 ? `${first} (${main.length > 2 ? `${main.length} times` : "twice"})` : first;
  return helpers ? `${alike} +\u00a0${helpers}\u00a0small` : alike;
}

/** What crosses a split, and how it travels. */
export function Crossing({ index, editor, estimate, training }: Props) {
  const { draft } = editor;
  const { dimensions } = draft.order[0]!;
  const split = estimate?.splits[index];
  const choices = estimate?.traffic?.splits[index];
  const chosen = draft.transfers[index];
  const field = !estimate?.generation && split?.receptive_field;
  const unit = estimate?.generation ? "step" : "sample";
  return (
    <div class="boundary">
      <details>
        <summary>
          Split {index + 1}
          {split && (
            <span class="estimated">
              : {inShort(split.tensors, dimensions)}
              {!choices && `, ${bytes(split.bytes)}`}
            </span>
          )}
        </summary>
        <ul class="muted estimated">
          {split && (
            <li>
              {plural(split.tensors.length, "tensor")}, {bytes(split.bytes)} for one {unit}
            </li>
          )}
          {split?.tensors.map((tensor) => (
            <li>
              <code>{tensor.id}</code> ({namedShape(tensor, dimensions)})
              {tensor.dtype !== "float32" && ` ${tensor.dtype}`}
              {(tensor.source !== index || tensor.sinks.some((sink) => sink !== index + 1)) &&
                `, from stage ${tensor.source + 1} to ${tensor.sinks.map((s) => s + 1).join(" and ")}`}
              {tensor.dtype === "float32" &&
                choices?.reasons[tensor.id] &&
                `, exact: ${choices.reasons[tensor.id]}`}
            </li>
          ))}
          {field && (
            <li>
              Receptive field {shape(field.size)}, stride {shape(field.stride)}
              {field.whole_input && ", and the whole input through a global step"}
            </li>
          )}
        </ul>
      </details>
      <button
        class="quiet"
        aria-label={`Remove split ${index + 1}`}
        title="Remove this split"
        onClick={() => editor.commit(removeCut(draft, index))}
      >
        ✕
      </button>
      <div
        class="transfers"
        role="radiogroup"
        aria-label={`Send split ${index + 1} as`}
        title={`What crosses for one ${unit}`}
      >
        {TRANSFERS.map((transfer) => (
          <label class="nowrap">
            <input
              type="radio"
              name={`transfer-${index}`}
              checked={chosen === transfer}
              onChange={() => editor.commit(sendCut(draft, index, transfer))}
            />{" "}
            {transfer ?? "exact"}{" "}
            {choices && <span class="muted estimated">{bytes(choices[transfer ?? "exact"])}</span>}
          </label>
        ))}
      </div>
      {chosen && training && <p class="muted">Training sends float32; {chosen} is for inference</p>}
    </div>
  );
}
