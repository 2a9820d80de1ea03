import type { Estimate } from "../types";

/** What is amiss with a plan's machines, as one notice. */
export function EstimateWarnings({ estimate }: { estimate?: Estimate }) {
  if (!estimate?.warnings?.length) return null;
  return <p class="notice warning machine-warnings">{estimate.warnings.join(" ")}</p>;
}
