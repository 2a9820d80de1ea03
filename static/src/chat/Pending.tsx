import { useCallback, useEffect, useState } from "preact/hooks";

import { api, ApiError } from "../api";
import { ErrorNotice } from "../components/basics";
import { usePolling } from "../hooks";
import { thisAttempt } from "../jobs/attempts";
import { isActive, useJob } from "../jobs/useJob";
import type { Job } from "../types";
import { type Conversation, requestFor, type Turn } from "./conversation";
import { Exchange, textSoFar } from "./Exchange";

interface Props {
  partition: number;
  turn: Turn;
  chat: Conversation;
}

const WAITING = "The server cannot be reached. This is sent once it is back.";

export const cancel = (job: number) => api("POST", `jobs/${job}/cancel/`);

/** The turn whose reply is still to come. */
export function Pending(props: Props) {
  const { job } = props.turn;
  return job === undefined ? <Sending {...props} /> : <Streaming {...props} id={job} />;
}

/** A request that got no answer may have started its job, so it is sent again with its key. */
function Sending({ partition, turn, chat }: Props) {
  const [error, setError] = useState<string>();
  const send = useCallback(() => {
    const headers = { "Idempotency-Key": turn.key };
    setError(undefined);
    api<Job>("POST", `jobs/${partition}/generate/`, requestFor(turn, chat.turns), headers).then(
      ({ id }) => chat.amend(turn, { job: id }),
      (failure: Error) =>
        failure instanceof ApiError ? chat.withdraw(turn, failure.message) : setError(WAITING),
    );
  }, []);
  useEffect(send, []);
  usePolling(send, !!error);
  useEffect(() => void (error && turn.isStopping && chat.withdraw(turn)), [error, turn.isStopping]);
  return (
    <Exchange asked={turn.text} continues={turn.continues} answer="" isBusy>
      {error && <p class="figures muted">{error}</p>}
    </Exchange>
  );
}

function Streaming({ id, turn, chat }: Props & { id: number }) {
  const { job, events, error } = useJob(id);
  useEffect(() => {
    if (job?.kind !== "generate" || isActive(job)) return;
    const { result } = job;
    if (result && (result.text || job.state === "succeeded")) chat.amend(turn, { result });
    else chat.withdraw(turn, job.error?.detail);
  }, [job]);
  useEffect(() => {
    if (!turn.isStopping) return;
    cancel(id).catch((failure: ApiError) => {
      if (failure.code === "not_found") return chat.withdraw(turn);
      chat.amend(turn, { isStopping: false });
      chat.warn(failure.message);
    });
  }, [turn.isStopping]);
  const answer = textSoFar(events);
  const latest = thisAttempt(events).findLast((event) => event.type === "progress");
  return (
    <Exchange asked={turn.text} continues={turn.continues} answer={answer} isBusy>
      {!answer && <p class="figures muted">{latest?.message ?? job?.waiting_for}</p>}
      <ErrorNotice error={error} />
    </Exchange>
  );
}
