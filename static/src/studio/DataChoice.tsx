import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { api, listAll } from "../api";
import { useRefreshed, useWindowEvent } from "../hooks";
import { type Kind, labelOf, type OptionName } from "../labels";
import type { BuiltinData, DataFacts, Dataset, Graph } from "../types";

export interface DataOption {
  value: string;
  label: string;
}

const sampleSize = (shape?: number[] | null) =>
  shape?.slice(1).reduce((size, length) => size * length, 1);

/** The latest data that suits the model's input. Synthetic data suits any. */
function suitedData({ inputs }: Graph, datasets: Dataset[]): string {
  const shape = inputs.length === 1 ? inputs[0]!.example : null;
  const suits = ({ kind, arrays }: DataFacts) =>
    arrays.length > 1 &&
    (kind === "images" ? shape?.length === 4 : sampleSize(arrays[0]!.shape) === sampleSize(shape));
  const upload = datasets.find(
    (dataset) => dataset.state === "ready" && suits(dataset.facts as DataFacts),
  );
  return (
    upload?.id.toString() ?? (sampleSize(shape) === 28 * 28 ? "fashion-mnist-sample" : "synthetic")
  );
}

/** The data that jobs can use. Other tabs add and delete data sets, so it is kept fresh. */
export function useData(graph: Graph) {
  const { value, error, reload } = useRefreshed(() =>
    Promise.all([listAll<Dataset>("datasets/"), api<BuiltinData[]>("GET", "datasets/builtin/")]),
  );
  useWindowEvent("reconnected", reload);
  const [datasets, builtin] = value ?? [[], []];
  const options: DataOption[] = [
    ...datasets
      .filter(({ state }) => state !== "unread")
      .map(({ id, name }) => ({ value: String(id), label: name })),
    ...builtin.map(({ name, summary }) => ({ value: name, label: `${name}: ${summary}` })),
  ];
  // Settled by the first answer, so that a refresh changes no form.
  const suited = useRef<DataOption | undefined>(undefined);
  suited.current ??= options.find((option) => option.value === suitedData(graph, datasets));
  return { datasets, options, suited: suited.current, error, reload };
}

export type Data = ReturnType<typeof useData>;

interface Props<K extends Kind> {
  kind: K;
  name: OptionName<K>;
  data: Data;
  /** The label of an empty choice, which is then the default in place of the suited data. */
  none?: string;
  extra?: DataOption;
  onPick?: (value: string) => void;
}

/** A choice that is no longer on offer stays, and stops the form until the user picks another. */
export function DataChoice<K extends Kind>({ kind, name, data, none, extra, onPick }: Props<K>) {
  const [picked, setPicked] = useState<DataOption>();
  const empty = none ? [{ value: "", label: none }] : [];
  const offered = [...empty, ...data.options, ...(extra && data.suited ? [extra] : [])];
  const chosen = picked ?? empty[0] ?? data.suited;
  const isGone = chosen && !offered.some(({ value }) => value === chosen.value);
  const options = isGone ? [chosen, ...offered] : offered;
  const isUnread = data.datasets.some(({ id }) => String(id) === chosen?.value);
  const fate = isUnread ? "could not be read" : "has been deleted";
  const problem = isGone ? `“${chosen.label}” ${fate}. Choose other data.` : "";
  const select = useRef<HTMLSelectElement>(null);
  useLayoutEffect(() => select.current!.setCustomValidity(problem), [problem]);
  const pick = (option: DataOption) => {
    setPicked(option);
    onPick?.(option.value);
  };
  return (
    <>
      <label class="field">
        {labelOf(name, kind)}
        <select
          ref={select}
          name={name}
          value={chosen?.value}
          required={!none}
          onInput={(event) => pick(options[event.currentTarget.selectedIndex]!)}
        >
          {options.map((option) => (
            <option key={option.value} value={option.value}>
              {option.label}
            </option>
          ))}
        </select>
      </label>
      {problem && (
        <p class="notice warning" role="alert">
          {problem}
        </p>
      )}
    </>
  );
}

export function DataFailure({ data }: { data: Data }) {
  if (!data.error) return null;
  return (
    <p class="notice error">
      The data sets could not be loaded. {data.error}{" "}
      <button type="button" class="link" onClick={data.reload}>
        Load them again
      </button>
    </p>
  );
}
