import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice, NoteList, StateBadge } from "../components/basics";
import { duration } from "../format";
import type { Job, JobEvent } from "../types";
import { thisAttempt } from "./attempts";
import { isActive, type LiveJob } from "./useJob";

export function JobStatus({ live }: { live: LiveJob }) {
  return (
    <div class="stack">
      <JobProgress live={live} />
      <ErrorNotice error={live.job?.error?.detail} />
    </div>
  );
}

export function JobProgress({ live }: { live: LiveJob }) {
  const { job, events, reload } = live;
  const cancel = useAction();
  if (!job) return <ErrorNotice error={live.error} />;
  const latest = thisAttempt(events).findLast((event) => event.type === "progress");
  return (
    <div class="stack" data-job-state={job.state}>
      <div class="row job-progress">
        <StateBadge state={job.state} />
        {isActive(job) ? (
          <>
            <progress value={latest?.progress ?? job.progress} aria-label="Progress" />
            <span class="grow muted" role="status">
              {job.waiting_for ?? latest?.message ?? job.message}
            </span>
            {!job.read_only && (
              <button
                disabled={cancel.busy || job.cancel_requested}
                onClick={() => cancel.run(() => api("POST", `jobs/${job.id}/cancel/`).then(reload))}
              >
                {job.cancel_requested ? "Cancelling…" : "Cancel"}
              </button>
            )}
          </>
        ) : (
          <span class="muted">{duration(job.seconds)}</span>
        )}
      </div>
      <ErrorNotice error={cancel.error} />
    </div>
  );
}

/** Without the warning that the result of `job` shows already. */
export function Notices({ events, job }: { events: JobEvent[]; job?: Job }) {
  const shown = (job?.result as { warning?: string } | null)?.warning;
  const notices = events
    .filter((event) => event.type === "notice")
    .filter(({ message }) => message !== shown);
  const messages = [...new Set(notices.map(({ message }) => message))].slice(0, 20);
  return messages.length ? <NoteList class="notice notes" notes={messages} /> : null;
}

function logLine(event: JobEvent): string {
  if (event.type === "finished") return event.state;
  return ("message" in event && event.message) || event.type;
}

export function EventLog({ events }: { events: JobEvent[] }) {
  const lines = events.filter(({ type }) => type !== "metric" && type !== "text");
  if (!lines.length) return null;
  return (
    <details class="log">
      <summary>Log</summary>
      <ol>
        {lines.slice(-300).map((event) => (
          <li key={event.seq} data-seq={event.seq}>
            <time>{new Date(event.at).toLocaleTimeString()}</time> {logLine(event)}
          </li>
        ))}
      </ol>
    </details>
  );
}
