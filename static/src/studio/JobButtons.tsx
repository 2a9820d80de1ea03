import type { ComponentChildren } from "preact";

import { api, listAll } from "../api";
import { Form } from "../components/basics";
import { useLoaded } from "../hooks";
import type { BuiltinData, Dataset } from "../types";
import { closeMenus, paramsOf } from "./forms";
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
  const { value: builtin = [] } = useLoaded(() => api<BuiltinData[]>("GET", "datasets/builtin/"));
  const uploads = datasets.map((dataset) => <option value={dataset.id}>{dataset.name}</option>);
  const button = (kind: string, label: string, primary: boolean, options: ComponentChildren) => (
    <Form
      class="split-button"
      onSubmit={(values) => {
        closeMenus();
        onStart(kind, paramsOf(values));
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
        <>
          <label class="field">
            Verify with
            <select name="inputs">
              <option value="">Generated inputs</option>
              {uploads}
            </select>
          </label>
          <label class="field">
            Calibrate int8 on
            <select name="calibration">
              <option value="">The same inputs</option>
              {uploads}
              {builtin.map(({ name }) => (
                <option>{name}</option>
              ))}
            </select>
          </label>
          <a href="/datasets/">Upload your own</a>
        </>,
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
          <label class="field">
            Compare with
            <select name="baselines">
              <option value="all">Every runtime, and replicas</option>
              <option value="unsplit">The unsplit model only (quicker)</option>
            </select>
          </label>
          <label class="field">
            Further batch sizes
            <input name="sweep" placeholder="2, 8, 32" />
          </label>
        </>,
      )}
      {trainable && (
        <TrainMenu
          datasets={datasets}
          builtin={builtin}
          stageCount={stageCount}
          disabled={disabled}
          onStart={(params) => onStart("train", params)}
        />
      )}
    </>
  );
}
