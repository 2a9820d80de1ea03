import type { JobEvent } from "../types";

/** A job that is queued again starts its progress again. */
export function thisAttempt(events: JobEvent[]): JobEvent[] {
  return events.slice(events.findLastIndex(({ type }) => type === "queued") + 1);
}
