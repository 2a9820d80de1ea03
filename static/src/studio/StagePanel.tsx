import { bytes, milliseconds } from "../format";
import { CompressedInputNotice } from "../jobs/Transfers";
import type { ClientCosts, Graph, PlanEstimate } from "../types";
import { Crossing } from "./Crossing";
import { Headline } from "./Headline";
import { MemoryKey } from "./MemoryBar";
import { StageCard } from "./StageCard";
import type { Targets } from "./targets";
import type { Editor } from "./usePlan";
import type { Workload } from "./useWorkload";
import { WorkloadFields } from "./WorkloadFields";

interface Props {
  graph: Graph;
  editor: Editor;
  estimate?: PlanEstimate;
  estimateError?: string;
  targets: Targets;
  workload: Workload;
  onWorkload: (workload: Workload) => void;
  onReveal: (node: string) => void;
}

export function StagePanel(props: Props) {
  const { editor, estimate, workload } = props;
  const { training } = workload;
  const rival = estimate?.traffic?.compressed_input;
  const shared = { editor, estimate, training };
  return (
    <section class="stages" aria-label="Stages">
      <Headline estimate={estimate} error={props.estimateError} training={training} />
      <WorkloadFields graph={props.graph} workload={workload} onWorkload={props.onWorkload} />
      {workload.federated && estimate?.client && <ClientNotice client={estimate.client} />}
      {editor.draft.targets.map((_, index) => (
        <fieldset class="contents" disabled={editor.previewing}>
          <StageCard {...shared} index={index} targets={props.targets} onReveal={props.onReveal} />
          {index < editor.draft.cuts.length && <Crossing {...shared} index={index} />}
        </fieldset>
      ))}
      {estimate && <MemoryKey estimate={estimate} training={training} />}
      {rival && (
        <details class="estimated">
          <summary class="muted">
            The input itself is {bytes(rival.input_bytes)} a {rival.unit}
          </summary>
          <CompressedInputNotice rival={rival} />
        </details>
      )}
    </section>
  );
}

function ClientNotice({ client }: { client: ClientCosts }) {
  const { up_bytes_per_sample: up, down_bytes_per_sample: down } = client;
  return (
    <p class="notice client">
      <strong>A client, estimated:</strong> {milliseconds(client.compute_ms_per_sample ?? 0)} of
      compute
      {up > 0 && `, ${bytes(up)} up and ${bytes(down)} down`} for each sample, and{" "}
      {bytes(client.weight_bytes)} of weights each way in a round.
    </p>
  );
}
