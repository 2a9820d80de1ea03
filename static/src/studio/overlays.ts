import { bytes, count, milliseconds } from "../format";
import type { GraphNode, PlanEstimate } from "../types";
import type { Span } from "./blocks";

interface Measure {
  label: string;
  /** For one node, or for those of a block. */
  of: (nodes: GraphNode[], estimate?: PlanEstimate) => number;
  show: (value: number) => string;
}

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

export const flopsOf = (nodes: GraphNode[]) => sum(nodes.map(({ flops }) => flops));

/** A weight that several of the nodes read counts once. */
export function paramsOf(nodes: GraphNode[]): number {
  const weights = nodes.flatMap((node) => node.weights);
  return sum([...new Map(weights.map((weight) => [weight.id, weight.count])).values()]);
}

export const OVERLAYS = {
  flops: { label: "FLOPs", of: flopsOf, show: (n) => `${count(n)} FLOPs` },
  time: {
    label: "Estimated time",
    of: (nodes, estimate) => sum(nodes.map(({ id }) => estimate?.node_ms?.[id] ?? 0)),
    show: milliseconds,
  },
  params: { label: "Parameters", of: paramsOf, show: (n) => `${count(n)} params` },
  size: {
    label: "Output size",
    of: (nodes) => sum(nodes.at(-1)!.outputs.map((tensor) => tensor.bytes ?? 0)),
    show: bytes,
  },
  field: {
    label: "Receptive field",
    of: (nodes) => Math.max(0, ...(nodes.at(-1)!.receptive_field?.size ?? [])),
    show: (size) => `sees ${size}`,
  },
} satisfies Record<string, Measure>;

export type OverlayName = keyof typeof OVERLAYS;

export function makeOverlay(name: OverlayName, order: GraphNode[], estimate?: PlanEstimate) {
  const { label, of, show }: Measure = OVERLAYS[name];
  return { label, show, over: ({ start, end }: Span) => of(order.slice(start, end), estimate) };
}

export type Overlay = ReturnType<typeof makeOverlay>;

/** What each row's bar shows. */
export function costsOf(overlay: Overlay, rows: Span[]) {
  const values = rows.map(overlay.over);
  const longest = [...new Set(values)]
    .map(overlay.show)
    .reduce((a, b) => (b.length > a.length ? b : a));
  return { values, most: largest(values), longest, show: overlay.show };
}

export type Costs = ReturnType<typeof costsOf>;

export const largest = (values: number[]) => values.reduce((top, value) => Math.max(top, value), 0);
