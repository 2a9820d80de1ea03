import { useMemo, useState } from "preact/hooks";

import type { Graph } from "../types";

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

/** The browser keeps a language model's context and streams, for all of its plans. */
export function useWorkload(modelId: number, graph: Graph) {
  const key = `conversations of model ${modelId}`;
  const [workload, setWorkload] = useState<Workload>(() => {
    const kept = graph.generates && localStorage.getItem(key);
    return { batch_size: 1, training: false, ...(kept ? (JSON.parse(kept) as Conversations) : {}) };
  });
  const filled = useMemo(() => {
    if (!graph.generates) return workload;
    const usual = usualConversations(graph);
    const { context = usual.context, streams = usual.streams } = workload;
    return { ...workload, context, streams };
  }, [workload, graph]);
  return {
    typed: workload,
    workload: filled,
    change: (next: Workload) => {
      setWorkload(next);
      if (graph.generates) localStorage.setItem(key, JSON.stringify(conversationsOf(next)));
    },
    /** A job may have made a profile, which changes the estimates. */
    estimateAgain: () => setWorkload((same) => ({ ...same })),
  };
}
