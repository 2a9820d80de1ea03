import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice, StateBadge, TableCard } from "../components/basics";
import { kindName, duration, moment } from "../format";
import { usePolling, useQuery, useRefreshed } from "../hooks";
import { BriefSetup } from "../jobs/Setup";
import { isActive } from "../jobs/useJob";
import { JOB_STATES, OPTIONS } from "../options";
import type { JobSummary, PaginatedJobSummaryList } from "../types";
import { canRerun, rerun } from "./JobPage";

const PAGE_SIZE = 50;

/** The time of day for today, and else the date. */
function briefMoment(iso: string): string {
  const at = new Date(iso);
  const isToday = at.toDateString() === new Date().toDateString();
  return at.toLocaleString([], isToday ? { timeStyle: "short" } : { dateStyle: "medium" });
}

export function Jobs() {
  const [kind, setKind] = useQuery("kind");
  const [state, setState] = useQuery("state");
  const [page, setPage] = useQuery("page");
  const [ticks, setTicks] = useQuery("ticked");
  const ticked = ticks.split(",").map(Number).filter(Boolean);
  const setTicked = (ids: number[]) => setTicks(ids.join());
  const action = useAction();
  const number = Number(page) || 1;
  const query = new URLSearchParams({
    kind,
    state,
    // Each reply is a job, and would bury the others.
    without: kind ? "" : "generate",
    page: String(number),
    page_size: String(PAGE_SIZE),
  }).toString();
  const { value, error, reload } = useRefreshed(
    () => api<PaginatedJobSummaryList>("GET", `jobs/?${query}`),
    [query],
  );
  usePolling(reload, value?.results.some(isActive) ?? false);
  // Not from `next`: quick clicks run ahead of the page that is shown.
  const hasOlder = number * PAGE_SIZE < (value?.count ?? 0);
  const isListed = (id: number) => value?.results.some((job) => job.id === id);
  const hidden = value ? ticked.filter((id) => !isListed(id)) : [];

  const filter = (label: string, options: string[], chosen: string, set: (v: string) => void) => (
    <select
      aria-label={label}
      value={chosen}
      onChange={(event) => (set(event.currentTarget.value), setPage(""))}
    >
      <option value="">Any {label.toLowerCase()}</option>
      {options.map((option) => (
        <option value={option}>{kindName(option)}</option>
      ))}
    </select>
  );

  const empty =
    kind || state ? (
      <>
        No job is of this kind and state. <a href="/jobs/">Show all jobs</a>
      </>
    ) : (
      <>
        No jobs yet. Open a model in the <a href="/">library</a>, then partition or benchmark it.
      </>
    );

  return (
    <div class="stack jobs">
      <div class="row several-lines">
        <h1 class="grow">Jobs</h1>
        <button
          disabled={ticked.length < 2}
          title="Tick two or more finished jobs"
          onClick={() => location.assign(`/jobs/compare/?jobs=${ticked.join()}`)}
        >
          Compare {ticked.length || ""}
        </button>
        {filter("Kind", Object.keys(OPTIONS), kind, setKind)}
        {filter("State", [...JOB_STATES], state, setState)}
      </div>
      {hidden.length > 0 && (
        <p class="notice">
          Also ticked, and not in this list: {hidden.map((id) => `job ${id}`).join(", ")}.{" "}
          <button class="link" onClick={() => setTicked(ticked.filter(isListed))}>
            Untick
          </button>
        </p>
      )}
      <ErrorNotice error={error ?? action.error} />
      {error && !value && number > 1 && <a href="/jobs/">Show the newest jobs</a>}
      {value && (
        <TableCard
          columns={["Job", "Model", "What ran", "State", "Submitted", "Duration>", ""]}
          empty={empty}
          ids={value.results.map(({ id }) => id)}
          rows={value.results.map((job) => [
            <span class="row">
              <input
                type="checkbox"
                aria-label={`Compare job ${job.id}`}
                disabled={job.state !== "succeeded"}
                checked={ticked.includes(job.id)}
                onChange={({ currentTarget: { checked } }) =>
                  setTicked(checked ? [...ticked, job.id] : ticked.filter((id) => id !== job.id))
                }
              />
              <a class="nowrap" href={`/jobs/${job.id}/`}>
                {kindName(job.kind)} {job.id}
              </a>
            </span>,
            <div>
              {job.model_name}
              {job.setup.plan_name && <div class="muted">Plan: {job.setup.plan_name}</div>}
            </div>,
            <BriefSetup job={job} />,
            <Standing job={job} />,
            <time class="nowrap" title={moment(job.created_at)}>
              {briefMoment(job.created_at)}
            </time>,
            duration(job.seconds),
            canRerun(job) && (
              <button
                class="quiet"
                disabled={action.busy}
                aria-label={`Run again, job ${job.id}`}
                onClick={() => action.run(() => rerun(job))}
              >
                Run again
              </button>
            ),
          ])}
        />
      )}
      {(value?.previous || value?.next) && (
        <div class="row">
          <button data-repeats disabled={number <= 1} onClick={() => setPage(String(number - 1))}>
            Newer
          </button>
          <button data-repeats disabled={!hasOlder} onClick={() => setPage(String(number + 1))}>
            Older
          </button>
        </div>
      )}
    </div>
  );
}

/** The message of a job that has succeeded is a warning about its figures. */
function Standing({ job }: { job: JobSummary }) {
  const detail = job.error?.detail ?? job.message;
  return (
    <div class="standing">
      <StateBadge state={job.state} />
      {detail && (
        <span class={`clipped ${job.state === "succeeded" ? "doubted" : "muted"}`} title={detail}>
          {detail}
        </span>
      )}
    </div>
  );
}
