import { useEffect, useState } from "preact/hooks";

import { api } from "../api";
import { useLoaded, usePolling } from "../hooks";
import type { Job, JobEvent } from "../types";

/** A job and all its events. After a reload or a lost connection, it asks for what it missed. */
export function useJob(id: number) {
  const { value: job, error, reload } = useLoaded(() => api<Job>("GET", `jobs/${id}/`), [id]);
  const [events, setEvents] = useState<JobEvent[]>([]);

  useEffect(() => {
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
        if (["queued", "started", "finished"].includes(event.type)) reload();
      };
      socket.onclose = () => {
        if (over) return;
        window.dispatchEvent(new Event("unreachable"));
        timer = window.setTimeout(connect, Math.min(5000, 250 * 2 ** failures++));
      };
    };
    setEvents([]);
    connect();
    return () => {
      over = true;
      [timer, drawing].forEach(clearTimeout);
      socket.close();
    };
  }, [id]);

  // What a queued job waits for changes without an event of its own.
  usePolling(reload, job?.state === "queued" || Boolean(error));
  return { job, events, error, reload };
}

export type LiveJob = ReturnType<typeof useJob>;
export const isActive = (job: Job) => job.state === "queued" || job.state === "running";
