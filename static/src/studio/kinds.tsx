/** Each kind of node has a shape of its own, so that its colour is never needed to tell it. */
import type { Kind } from "./outline";
import type { Node } from "./state";

const circle = (r: number) => `M${-r} 0a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0z`;

/** In the legend's order. The colours are in drawing.css. */
const KINDS: Record<Kind, { label: string; path: string }> = {
  input: { label: "input", path: "M-6 -5H6L0 6zM-2.6 -3L0 1.8L2.6 -3z" },
  convolution: {
    label: "convolution",
    path: "M-6 -6h5.3v5.3H-6zM.7 -6H6v5.3H.7zM-6 .7h5.3V6H-6zM.7 .7H6V6H.7z",
  },
  matrix: { label: "matrix product", path: "M-5.5 -5.5h11v11h-11z" },
  attention: { label: "attention", path: "M0 -7L7 0L0 7L-7 0z" },
  recurrent: { label: "recurrent", path: circle(6.2) + circle(3.2) },
  embedding: { label: "embedding", path: "M-6 -6H6v3H-6zM-6 -1.5H6v3H-6zM-6 3H6v3H-6z" },
  normalisation: { label: "normalisation", path: "M-7 5C-2.5 5 -3 -6 0 -6S2.5 5 7 5z" },
  activation: { label: "activation", path: circle(5) },
  pooling: { label: "pooling", path: "M-6.5 -5h13L2.5 5h-5z" },
  arithmetic: { label: "arithmetic", path: "M-1.2 -5h2.4v3.8H5v2.4H1.2V5h-2.4V1.2H-5v-2.4h3.8z" },
  layout: { label: "layout", path: "M-3 -4.5h9L3 4.5h-9zM-1.9 -3L-3.9 3H1.9L3.9 -3z" },
  shape: { label: "shape step", path: circle(2.2) },
  other: { label: "other", path: "M0 -6L5.2 -3V3L0 6L-5.2 3V-3zM0 -4L-3.5 -2V2L0 4L3.5 2V-2z" },
};

export const kindOf = (node: Node): Kind => node.kind ?? "other";
export const kindLabel = (kind: Kind) => KINDS[kind].label;

export function kindsIn(nodes: Node[]): Kind[] {
  const present = new Set(nodes.map(kindOf));
  return (Object.keys(KINDS) as Kind[]).filter((kind) => present.has(kind));
}

export function Glyph({ kind, x = 0, y = 0 }: { kind: Kind; x?: number; y?: number }) {
  return (
    <path class="glyph" data-kind={kind} d={KINDS[kind].path} transform={`translate(${x} ${y})`} />
  );
}

export function KindLegend({ kinds }: { kinds: Kind[] }) {
  return (
    <ul class="kinds grow muted" aria-label="Kinds of node">
      {kinds.map((kind) => (
        <li>
          <svg viewBox="-7 -7 14 14" aria-hidden="true">
            <Glyph kind={kind} />
          </svg>
          {kindLabel(kind)}
        </li>
      ))}
    </ul>
  );
}
