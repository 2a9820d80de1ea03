import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { api } from "../api";
import { useWindowEvent } from "../hooks";
import type { PlanEstimate } from "../types";
import { type Draft, toStages } from "./draft";
import type { Workload } from "./useWorkload";

type Answer = { asked?: object; estimate?: PlanEstimate; error?: string };

/** The server's estimate of a draft. During a drag, one request is in flight at a time. */
export function useEstimate(modelId: number, draft: Draft, workload: Workload, nodeTimes: boolean) {
  const [answer, setAnswer] = useState<Answer>({});
  const [reconnections, setReconnections] = useState(0);
  useWindowEvent("reconnected", () => setReconnections(reconnections + 1));
  // Joined machines come and go meanwhile.
  useWindowEvent("focus", () => answer.estimate?.warnings && setReconnections(reconnections + 1));
  const wanted = useMemo(() => {
    const { batch_size, training, context, streams } = workload;
    return {
      stages: toStages(draft),
      batch_size,
      training,
      context,
      streams,
      node_times: nodeTimes,
    };
  }, [draft, workload, nodeTimes, reconnections]);
  const { current: work } = useRef({ wanted, busy: false });
  // An ordinary effect would wait for the next frame to be painted.
  useLayoutEffect(() => {
    work.wanted = wanted;
    const ask = async () => {
      work.busy = true;
      for (let asked: object | undefined; asked !== work.wanted;) {
        asked = work.wanted;
        try {
          const estimate = await api<PlanEstimate>("POST", `models/${modelId}/estimate/`, asked);
          setAnswer({ asked, estimate });
        } catch (failure) {
          setAnswer({ asked, error: (failure as Error).message });
        }
      }
      work.busy = false;
    };
    if (!work.busy) void ask();
  }, [wanted]);
  const { asked, estimate, error } = answer;
  return {
    estimate: estimate?.stages.length === draft.targets.length ? estimate : undefined,
    /** The figures are still those of an earlier draft. */
    stale: asked !== wanted,
    error,
  };
}
