import { useMemo, useState } from "preact/hooks";

import { textOf } from "../components/Form";
import type { Graph } from "../types";
import type { Saving } from "./useSaving";

/** What a language model is planned for. Each is missing while its field is empty. */
export interface Conversations {
  context?: number;
  streams?: number;
}

export interface Workload extends Conversations {
  batch_size: number;
  training: boolean;
  /** Training, seen from one client. */
  federated?: boolean;
}

const USUAL_CONTEXT = 2048;

export const conversationsOf = ({ context, streams }: Workload) => ({ context, streams });

/** What empty fields stand for. It is always sent, since a bundle's own defaults are larger. */
export const usualConversations = ({ processing }: Graph): Required<Conversations> => ({
  context: Math.min(USUAL_CONTEXT, processing?.generation?.context ?? USUAL_CONTEXT),
  streams: 1,
});

export const fixesBatch = ({ inputs }: Graph) => inputs.every((input) => input.batch_axis === null);

/** For a job's form, whose empty batch size then stands for the plan's. */
export const orBatchOf = (size?: number) => (values: FormData) => ({
  batch_size: textOf(values, "batch_size") || size,
});

/** What the plan is estimated and run for. It is saved with the plan. */
export function useWorkload(graph: Graph, saving: Saving) {
  const [profiles, setProfiles] = useState(0);
  const { purpose, batch_size, context, streams } = saving.workload;
  const [typed, workload] = useMemo((): [Workload, Workload] => {
    if (!graph.generates) {
      const own = {
        batch_size: fixesBatch(graph) ? 1 : batch_size,
        training: purpose !== "inference",
        federated: purpose === "federated",
      };
      return [own, own];
    }
    const usual = usualConversations(graph);
    const plain = { batch_size: 1, training: false };
    return [
      { ...plain, context: context ?? undefined, streams: streams ?? undefined },
      { ...plain, context: context ?? usual.context, streams: streams ?? usual.streams },
    ];
  }, [graph, purpose, batch_size, context, streams, profiles]);
  return {
    typed,
    workload,
    change: (next: Workload) =>
      saving.setWorkload({
        purpose: next.federated ? "federated" : next.training ? "training" : "inference",
        batch_size: next.batch_size,
        context: next.context ?? null,
        streams: next.streams ?? null,
      }),
    /** A job may have made a profile, which changes the estimates. */
    estimateAgain: () => setProfiles((count) => count + 1),
  };
}
