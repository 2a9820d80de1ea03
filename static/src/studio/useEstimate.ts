import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { api } from "../api";
import { useWindowEvent } from "../hooks";
import type { PlanEstimate } from "../types";
import { type Draft, toNumberedStages } from "./draft";
import type { Workload } from "./useWorkload";

type Answer = { asked?: object; estimate?: PlanEstimate; error?: string };

const REST_MS = 250;

export const estimatedFor = ({ batch_size, training, context, streams }: Workload) => ({
  batch_size,
  training,
  context,
  streams,
});

/** The server's estimate of a draft. During a drag, one request is in flight at a time. */
export function useEstimate(modelId: number, draft: Draft, workload: Workload, nodeTimes: boolean) {
  const [answer, setAnswer] = useState<Answer>({});
  const [nodeMs, setNodeMs] = useState<PlanEstimate["node_ms"]>();
  const [reconnections, setReconnections] = useState(0);
  useWindowEvent("reconnected", () => setReconnections(reconnections + 1));
  // Joined machines come and go meanwhile.
  useWindowEvent("focus", () => answer.estimate?.warnings && setReconnections(reconnections + 1));
  // The stages are listed only when they are sent, which most steps of a drag are not.
  const wanted = useMemo(
    () => (node_times: boolean) =>
      api<PlanEstimate>("POST", `models/${modelId}/estimate/`, {
        ...toNumberedStages(draft),
        ...estimatedFor(workload),
        node_times,
        with_plan: false,
      }),
    [draft, workload, reconnections],
  );
  const { current: work } = useRef({ wanted, busy: false });
  // An ordinary effect would wait for the next frame to be painted.
  useLayoutEffect(() => {
    work.wanted = wanted;
    const ask = async () => {
      work.busy = true;
      for (let asked: typeof wanted | undefined; asked !== work.wanted;) {
        asked = work.wanted;
        try {
          setAnswer({ asked, estimate: await asked(false) });
        } catch (failure) {
          setAnswer({ asked, error: (failure as Error).message });
        }
      }
      work.busy = false;
    };
    if (!work.busy) void ask();
  }, [wanted]);
  // Each node's time is far more than the rest of an estimate, so it waits for a drag to rest.
  useEffect(() => {
    if (!nodeTimes) return setNodeMs(undefined);
    const show = (times: typeof nodeMs) => work.wanted === wanted && setNodeMs(times);
    const ask = () =>
      wanted(true).then(
        ({ node_ms }) => show(node_ms),
        () => show(undefined),
      );
    const timer = setTimeout(() => void ask(), nodeMs ? REST_MS : 0);
    return () => clearTimeout(timer);
  }, [wanted, nodeTimes]);
  const { asked, error } = answer;
  const estimate = useMemo(
    () => answer.estimate && { ...answer.estimate, node_ms: nodeMs },
    [answer, nodeMs],
  );
  return {
    estimate: estimate?.stages.length === draft.targets.length ? estimate : undefined,
    /** The figures are still those of an earlier draft. */
    stale: asked !== wanted,
    error,
  };
}
