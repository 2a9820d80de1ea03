import type { ComponentChildren } from "preact";

import { listAll } from "../api";
import { Form, textOf } from "../components/basics";
import { useLoaded } from "../hooks";
import type { Dataset } from "../types";
import { TrainMenu } from "./TrainMenu";

type Params = Record<string, unknown>;

interface Props {
  disabled: boolean;
  trainable: boolean;
  stageCount: number;
  onStart: (kind: string, params: Params) => void;
}

/** Each button starts its job with defaults that work. The arrow beside it holds the options. */
export function JobButtons({ disabled, trainable, stageCount, onStart }: Props) {
  const { value: datasets = [] } = useLoaded(() => listAll<Dataset>("datasets/"));
  const button = (kind: string, label: string, primary: boolean, options: ComponentChildren) => (
    <Form
      class="split-button"
      onSubmit={(values) => {
        document.querySelector(".split-button details[open]")?.removeAttribute("open");
        const given = [...values.keys()].filter((name) => textOf(values, name));
        onStart(
          kind,
          Object.fromEntries(given.map((name) => [name, Number(textOf(values, name))])),
        );
      }}
    >
      <button class={primary ? "primary" : ""} disabled={disabled}>
        {label}
      </button>
      <details name="menu">
        <summary class={`button ${primary ? "primary" : ""}`} aria-label={`${label} options`}>
          ▾
        </summary>
        <div class="menu card stack">{options}</div>
      </details>
    </Form>
  );
  return (
    <>
      {button(
        "partition",
        "Partition",
        false,
        <label class="field">
          Verify with
          <select name="inputs">
            <option value="">Generated inputs</option>
            {datasets.map((dataset) => (
              <option value={dataset.id}>{dataset.name}</option>
            ))}
          </select>
          <a href="/datasets/">Upload your own</a>
        </label>,
      )}
      {button(
        "benchmark",
        "Benchmark",
        true,
        <>
          <label class="field">
            Batch size
            <input name="batch_size" type="number" min={1} placeholder="1" />
          </label>
          <label class="field">
            Seconds at full load
            <input name="seconds" type="number" min={0.1} max={600} step="any" placeholder="5" />
          </label>
        </>,
      )}
      {trainable && (
        <TrainMenu
          datasets={datasets}
          stageCount={stageCount}
          disabled={disabled}
          onStart={(params) => onStart("train", params)}
        />
      )}
    </>
  );
}
