import { capitalised } from "../format";
import type { DeploymentState } from "../types";

const TONES = { starting: "running", ready: "succeeded", failed: "failed", stopped: "" };

export function DeploymentBadge({ state }: { state: DeploymentState }) {
  return <span class={`badge ${TONES[state]}`}>{capitalised(state)}</span>;
}
