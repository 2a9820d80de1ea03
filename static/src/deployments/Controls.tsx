import { useAction } from "../actions";
import { api } from "../api";
import { DeleteButton } from "../components/RowActions";
import type { Deployment } from "../types";

export const isActive = ({ state }: Deployment) => state === "starting" || state === "ready";

interface Props {
  deployment: Deployment;
  action: ReturnType<typeof useAction>;
  onChange: () => Promise<unknown>;
  onDeleted: () => unknown;
}

export function Controls({ deployment, action, onChange, onDeleted }: Props) {
  const { id, name } = deployment;
  const verb = isActive(deployment) ? "Stop" : "Start";
  const path = `deployments/${id}/`;
  const turn = () => action.run(() => api("POST", `${path}${verb.toLowerCase()}/`).then(onChange));
  return (
    <span class="nowrap controls">
      <button aria-label={`${verb} ${name}`} disabled={action.busy} onClick={turn}>
        {verb}
      </button>
      <DeleteButton
        path={path}
        name={name}
        warning="Its clients get no more answers. The partition stays."
        onChange={onDeleted}
      />
    </span>
  );
}
