import { useEffect, useState } from "preact/hooks";

import { api } from "../api";
import { useLoaded, usePolling } from "../hooks";
import type { Job, JobEvent } from "../types";

/** A job and all its events. After a reload or a lost connection, it asks for what it missed. */
export function useJob(id: number) {
  const { value: job, error, reload } = useLoaded(() => api<Job>("GET", `jobs/${id}/`), [id]);
  const [events, setEvents] = useState<JobEvent[]>([]);
  const [disconnected, setDisconnected] = useState(false);

  useEffect(() => {
    let socket: WebSocket;
    let timer: number;
    let [seen, failures, over] = [0, 0, false];
    const connect = () => {
      socket = new WebSocket(
        `${location.origin.replace("http", "ws")}/ws/jobs/${id}/?after=${seen}`,
      );
      socket.onopen = () => ((failures = 0), setDisconnected(false));
      socket.onmessage = ({ data }) => {
        const event = JSON.parse(data as string) as JobEvent;
        seen = event.seq;
        over ||= event.type === "finished";
        setEvents((earlier) => [...earlier, event]);
        if (["queued", "started", "finished"].includes(event.type)) reload();
      };
      socket.onclose = () => {
        if (over) return;
        setDisconnected(true);
        timer = window.setTimeout(connect, Math.min(5000, 250 * 2 ** failures++));
      };
    };
    setEvents([]);
    connect();
    return () => {
      over = true;
      clearTimeout(timer);
      socket.close();
    };
  }, [id]);

  // What a queued job waits for changes without an event of its own.
  usePolling(reload, job?.state === "queued" || Boolean(error));
  return { job, events, disconnected, error, reload };
}

export type LiveJob = ReturnType<typeof useJob>;
export const isActive = (job: Job) => job.state === "queued" || job.state === "running";
