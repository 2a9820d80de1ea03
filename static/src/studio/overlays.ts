import { bytes, count, milliseconds } from "../format";
import type { GraphNode, PlanEstimate } from "../types";
import type { Span } from "./blocks";

interface Kind {
  label: string;
  of: (node: GraphNode, estimate?: PlanEstimate) => number;
  show: (value: number) => string;
  /** Whether a block has the sum of its nodes' values, or the last one's. */
  adds: boolean;
}

export const OVERLAYS = {
  flops: { label: "FLOPs", of: (node) => node.flops, show: (n) => `${count(n)} FLOPs`, adds: true },
  time: {
    label: "Estimated time",
    of: (node, estimate) => estimate?.node_ms?.[node.id] ?? 0,
    show: milliseconds,
    adds: true,
  },
  params: {
    label: "Parameters",
    of: (node) => node.params,
    show: (n) => `${count(n)} params`,
    adds: true,
  },
  size: {
    label: "Output size",
    of: (node) => node.outputs.reduce((sum, tensor) => sum + (tensor.bytes ?? 0), 0),
    show: bytes,
    adds: false,
  },
  field: {
    label: "Receptive field",
    of: (node) => Math.max(0, ...(node.receptive_field?.size ?? [])),
    show: (size) => `sees ${size}`,
    adds: false,
  },
} satisfies Record<string, Kind>;

export type OverlayName = keyof typeof OVERLAYS;

/** `values` follow the draft's order. */
export interface Overlay extends Kind {
  values: number[];
}

export function makeOverlay(
  name: OverlayName,
  order: GraphNode[],
  estimate?: PlanEstimate,
): Overlay {
  const kind: Kind = OVERLAYS[name];
  return { ...kind, values: order.map((node) => kind.of(node, estimate)) };
}

export function valueOver({ values, adds }: Overlay, start: number, end: number): number {
  return adds ? values.slice(start, end).reduce((sum, value) => sum + value, 0) : values[end - 1]!;
}

/** What each row's bar shows. */
export function costsOf(overlay: Overlay, rows: Span[]) {
  const values = rows.map(({ start, end }) => valueOver(overlay, start, end));
  const longest = [...new Set(values)]
    .map(overlay.show)
    .reduce((a, b) => (b.length > a.length ? b : a));
  return { values, most: largest(values), longest, show: overlay.show };
}

export type Costs = ReturnType<typeof costsOf>;

export const largest = (values: number[]) => values.reduce((top, value) => Math.max(top, value), 0);
