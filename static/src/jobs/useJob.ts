import { useEffect, useMemo, useState } from "preact/hooks";

import { api, type ApiError, isSignedOut } from "../api";
import { useLoaded, usePolling, useWindowEvent } from "../hooks";
import { withLabels } from "../labels";
import type { Job, JobEvent, JobSummary } from "../types";

/** By the code with which the server closes the socket. */
const ENDINGS: Record<number, string> = {
  4403: "This job is no longer shared with you. Ask its owner to share the model again.",
  4404: "This job was deleted.",
};
const GONE = "This job was deleted, or is no longer shared with you.";

/** A job and all its events, for as long as the user may see them. */
export function useJob(id: number) {
  const [gone, setGone] = useState<Record<number, string>>({});
  const [signedOut, setSignedOut] = useState<string>();
  const ended = gone[id] ?? signedOut;
  // The first cause stands, since the socket's is more exact than the API's.
  const end = (cause: string) => setGone((known) => ({ [id]: cause, ...known }));
  const load = () =>
    api<Job>("GET", `jobs/${id}/`).catch((failure: ApiError) => {
      if (failure.code === "not_found") end(GONE);
      else if (isSignedOut(failure)) setSignedOut(failure.message);
      throw failure;
    });
  const { value: job, error, reload } = useLoaded(load, [id]);
  useWindowEvent("reconnected", () => setSignedOut(undefined));

  const sent = useEvents(ended ? undefined : id, reload, async (code) => {
    // A browser is not told why a socket was refused, so the API is asked.
    if (ENDINGS[code]) end(ENDINGS[code]);
    else await load().then(reload, () => {});
  });
  const events = useMemo(() => withLabels(sent, job?.kind), [sent, job?.kind]);
  // What a queued job waits for changes without an event of its own.
  usePolling(reload, !ended && (job?.state === "queued" || Boolean(error)));
  return { job: ended ? undefined : job, events, error: ended ?? error, reload };
}

/** After a lost connection, it asks for what it missed. */
function useEvents(
  id: number | undefined,
  onStateChange: () => void,
  onInterrupted: (code: number) => Promise<void>,
) {
  const [events, setEvents] = useState<JobEvent[]>([]);
  useEffect(() => {
    setEvents([]);
    if (id === undefined) return;
    let socket: WebSocket;
    let timer: number;
    let [seen, failures, over] = [0, 0, false];
    // A long job's history arrives in a burst, and is drawn once.
    const arrived: JobEvent[] = [];
    let drawing: number | undefined;
    const draw = () => ((drawing = undefined), setEvents([...arrived]));
    const connect = () => {
      socket = new WebSocket(
        `${location.origin.replace("http", "ws")}/ws/jobs/${id}/?after=${seen}`,
      );
      socket.onopen = () => (failures = 0);
      socket.onmessage = ({ data }) => {
        const event = JSON.parse(data as string) as JobEvent;
        seen = event.seq;
        over ||= event.type === "finished";
        arrived.push(event);
        drawing ??= window.setTimeout(draw, 60);
        if (["queued", "started", "finished"].includes(event.type)) onStateChange();
      };
      socket.onclose = ({ code }) => {
        if (over) return;
        void onInterrupted(code).then(() => {
          if (!over) timer = window.setTimeout(connect, Math.min(5000, 250 * 2 ** failures++));
        });
      };
    };
    connect();
    return () => {
      over = true;
      [timer, drawing].forEach(clearTimeout);
      socket.close();
    };
  }, [id]);
  return events;
}

export type LiveJob = ReturnType<typeof useJob>;
export const isActive = (job: JobSummary) => job.state === "queued" || job.state === "running";
