import { useAction } from "../actions";
import { listAll } from "../api";
import { ActionError } from "../components/ActionError";
import { ErrorNotice, TableCard } from "../components/basics";
import { moment } from "../format";
import type { Deployment } from "../types";
import { Controls } from "./Controls";
import { DeploymentBadge } from "./DeploymentBadge";
import { useLive } from "./useLive";

export function Deployments() {
  const { value: all, error, reload } = useLive(() => listAll<Deployment>("deployments/"), 2000);
  const action = useAction();
  return (
    <div class="stack deployments">
      <h1>Deployments</h1>
      <ActionError action={action} />
      <ErrorNotice error={error?.message} />
      {all?.length === 0 && (
        <div class="card empty stack">
          <strong>Nothing is served yet.</strong>
          <p>
            A deployment keeps a split model loaded behind an address, for curl, Triton's client and
            OpenAI's.
          </p>
          <p>
            Open a model in the <a href="/">library</a> and press Partition, or choose one of your{" "}
            <a href="/jobs/?kind=partition&state=succeeded">finished partitions</a>. Then press
            Serve.
          </p>
        </div>
      )}
      {!!all?.length && (
        <TableCard
          columns={["Name", "State", "Model", "Takes", "Created", ""]}
          ids={all.map(({ id }) => id)}
          rows={all.map((deployment) => [
            <a href={`/deployments/${deployment.id}/`}>{deployment.name}</a>,
            <>
              <DeploymentBadge state={deployment.state} />{" "}
              <span class="muted">{deployment.error?.detail ?? deployment.message}</span>
            </>,
            <a href={`/jobs/${deployment.job}/`}>{deployment.model_name}</a>,
            deployment.generates ? "Chat and tensors" : "Tensors",
            moment(deployment.created_at),
            <Controls
              deployment={deployment}
              action={action}
              onChange={reload}
              onDeleted={reload}
            />,
          ])}
        />
      )}
    </div>
  );
}
