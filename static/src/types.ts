/** What the API sends. */

export interface Page<T> {
  count: number;
  next: string | null;
  previous: string | null;
  results: T[];
}

export interface Tensor {
  id: string;
  shape: (number | null)[] | null;
  example: number[] | null;
  dtype: string;
  kind: "value" | "mask" | "control";
  bytes: number | null;
}

export interface ReceptiveField {
  size: [number, number];
  stride: [number, number];
  padding: [number | null, number | null];
  whole_input: boolean;
  conflict: string | null;
}

export interface GraphNode {
  id: string;
  op: string;
  group: string;
  inputs: string[];
  reads: string[];
  outputs: Tensor[];
  params: number;
  flops: number;
  attrs: Record<string, unknown>;
  receptive_field: ReceptiveField | null;
}

export interface Graph {
  format: string;
  params: number;
  flops: number;
  inputs: (Tensor & { name: string; batch_axis?: number | null })[];
  nodes: GraphNode[];
  runnable: boolean;
  blockers: { code: string; detail: string; nodes: string[] }[];
  repairs: string[];
  notes: string[];
  shapes_needed: string[];
  signatures: string[];
}

export interface Model {
  id: number;
  name: string;
  state: "importing" | "needs_input" | "ready";
  job: number | null;
  zoo: string;
  untrained: boolean;
  owner: string;
  read_only: boolean;
  readers: string[];
  reading: string;
  options: { signature?: string; input_shapes?: Record<string, number[]> };
  facts: {
    format?: string;
    nodes?: number;
    params?: number;
    flops?: number;
    runnable?: boolean;
    shapes_needed?: string[];
  };
  created_at: string;
}

export interface ReadingOptions {
  label_column: string;
  ignore_columns: string[];
  label_type: string;
  header: boolean | null;
  skip_lines: number | null;
  delimiter: string;
  decimal: string;
  encoding: string;
  sheet: string;
  class_folders: string;
}

export interface DataFacts {
  kind: string;
  arrays: { name: string; shape: number[]; dtype: string; low: number; high: number }[];
  classes: string[];
  notes: string[];
  /** Absent from data sets that version 0.1.0 read. */
  contents?: { classes: Record<string, number> };
  preview: {
    columns?: string[];
    label_column?: string | null;
    shown?: string[];
    rows?: string[][];
    images?: { label: string; url: string }[];
  };
}

export type Dataset = ReadingOptions & {
  id: number;
  name: string;
  size: number;
  job: number | null;
  error: string | null;
  tried_options: ReadingOptions | null;
  created_at: string;
} & ({ state: "ready"; facts: DataFacts } | { state: "reading" | "unread" });

export interface TargetSettings {
  name: string;
  threads: number | null;
  memory_limit: number | null;
  bandwidth_mbps: number | null;
  latency_ms: number;
  slowdown: number;
  resource?: string | null;
}

export interface SavedTarget extends TargetSettings {
  id: number;
  target: string;
}

/** Where a stage runs. */
export interface Placement {
  target: string;
  custom?: TargetSettings;
}

export interface Stage extends Placement {
  nodes: string[];
  half_transfer?: boolean;
}

export interface Plan {
  id: number;
  model: number;
  name: string;
  revision: number;
  stages: Stage[];
}

export interface Target {
  name: string;
  label: string;
  formats: string[];
  runtime: string;
  precision: string;
  device: string;
  trains: boolean;
  unavailable: string | null;
}

export interface StageEstimate {
  target: string;
  node_count: number;
  params: number;
  weight_bytes: number;
  flops: number;
  time_ms: number | null;
  transfer_ms: number;
  memory_bytes: number;
  memory_limit: number | null;
  fits: boolean;
  heaviest: { node: string; bytes: number; fits_alone: boolean }[];
  obstacles: { reason: string; nodes: string[] }[];
}

export interface SplitEstimate {
  bytes: number;
  tensors: (Tensor & { source: number; sinks: number[] })[];
  receptive_field: ReceptiveField | null;
}

export interface Estimate {
  basis: string;
  batch_size: number;
  stages: StageEstimate[];
  splits: SplitEstimate[];
  throughput: number | null;
  latency_ms: number | null;
  bubble: number | null;
  node_ms?: Record<string, number>;
  client?: {
    compute_ms_per_sample: number | null;
    weight_bytes: number;
    up_bytes_per_sample: number;
    down_bytes_per_sample: number;
  };
}

export interface Proposal {
  stages: Stage[];
  estimate: Estimate;
  advice: string[];
  objective?: string;
  proven_optimal?: boolean;
  curve?: { stages: number; throughput: number; latency_ms: number }[];
  measured?: {
    basis: string;
    cuts: string[];
    throughput: number;
    latency_ms: number;
    kept: boolean;
  }[];
  left_on_fallback?: { reason: string; nodes: string[] }[];
}

export interface Profile {
  basis: string;
  batch_size: number;
  nodes: string[];
  targets: {
    target: string;
    failure: string | null;
    total_ms: number;
    forward_ms: number[];
    backward_ms: number[] | null;
  }[];
}

export interface Verification {
  passed: boolean;
  summary?: string;
  max_abs_error: number;
  max_relative_error: number;
  relative_tolerance: number;
  reference: string;
  accuracy?: {
    samples: number;
    agreement: number;
    unsplit: number | null;
    split: number | null;
  } | null;
  inputs: string;
  notes: string[];
  tensors: {
    id: string;
    stage: number;
    role: string;
    passed: boolean;
    tolerance: number;
    scale: number | null;
    max_abs_error: number | null;
    relative_error: number | null;
  }[];
}

export interface CompilerReport {
  basis: string;
  hardware: string;
  time_ms: number;
  sram_bytes: number;
  flash_bytes: number;
  cpu_operators: { op: string; tensor: string }[];
}

export interface Slicing {
  node: string;
  parts: string[];
  verification: { relative_error: number; relative_tolerance: number };
}

export interface Manifest {
  stages: (Stage & {
    file: string;
    bytes: number;
    inputs: string[];
    outputs: string[];
    companions: Record<string, string>;
    report: CompilerReport | null;
  })[];
  files?: Record<string, string>;
  verification: Verification;
}

export interface Measured {
  throughput: number;
  latency_ms: { p50: number; p95: number; p99: number; count: number };
  loaded_latency_ms: { p50: number };
  latencies_ms: number[];
}

export interface Span {
  stage: number;
  batch: number;
  action: string;
  start_ms: number;
  end_ms: number;
}

export interface Benchmark extends Measured {
  basis: string;
  summary: string;
  batch_size: number;
  cores: number;
  speedup: number;
  sweep: (Measured & { name: string; batch_size: number })[];
  predicted_throughput: number;
  prediction_basis: string;
  verification: Verification;
  timeline: Span[];
  baselines: (Measured & { name: string; label: string; peak_memory_bytes: number })[];
  stages: {
    target: string;
    cores: number[];
    machine?: string;
    compute_ms: number;
    transfer_ms: number;
    waiting_ms: number;
    predicted_ms: number;
    peak_memory_bytes: number;
    memory_above_idle_bytes: number;
  }[];
}

export interface Training {
  basis: string;
  summary: string;
  history: Record<string, (number | null)[]>;
  samples_per_second: number | null;
  steps: number;
  skipped_steps: number;
  batch_size: number;
  micro_batches: number;
  schedule: string;
  replicas: number;
  bubble: number;
  timeline: Span[];
  stages: {
    stage: number;
    replica: number;
    target: string;
    cores: number[];
    machine?: string;
    busy_ms: number;
    waiting_ms: number;
    peak_memory_bytes: number;
    memory_above_idle_bytes: number;
    recomputation: { measured_extra_ms: number; estimated_saved_bytes: number } | null;
  }[];
}

export interface Division {
  sizes: number[];
  by_class: number[][] | null;
}

export interface Federated {
  basis: string;
  summary: string;
  history: Training["history"];
  samples_per_second: number;
  setup_seconds: number;
  round_seconds: { first: number; mean: number; standard_deviation: number };
  clients: number;
  clients_per_round: number;
  workers: number;
  division: Division;
  classes: string[];
}

export interface Worker {
  name: string;
  cores: number;
  abilities: string[];
  heartbeat_at: string;
}

export type JobState = "queued" | "running" | "succeeded" | "failed" | "cancelled";

export interface Job {
  id: number;
  kind: string;
  state: JobState;
  progress: number;
  message: string;
  model: number | null;
  model_name: string;
  plan: number | null;
  params: Record<string, unknown>;
  result: unknown;
  error: {
    code: string;
    detail: string;
    data: { verification?: Verification; inputs?: string[] };
  } | null;
  artifacts: { name: string; url: string; size: number }[];
  cancel_requested: boolean;
  waiting_for: string | null;
  resumable: boolean;
  resumes: number | null;
  reading: string;
  input_shapes: Record<string, number[]>;
  model_changed: boolean;
  plan_changed: boolean;
  read_only: boolean;
  new_model: number | null;
  created_at: string;
  seconds: number | null;
}

export interface JobEvent extends Partial<Division> {
  seq: number;
  type: "queued" | "started" | "progress" | "notice" | "metric" | "finished";
  at: string;
  message?: string;
  progress?: number;
  state?: JobState;
  series?: string;
  round?: number;
  throughput?: number;
  epoch?: number;
  values?: Record<string, number | null>;
  samples_per_second?: number;
}

export interface BuiltinData {
  name: string;
  summary: string;
}
