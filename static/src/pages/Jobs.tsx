import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice, StateBadge, TableCard } from "../components/basics";
import { kindName, duration, moment } from "../format";
import { usePolling, useQuery, useRefreshed } from "../hooks";
import { isActive } from "../jobs/useJob";
import { JOB_STATES, OPTIONS } from "../options";
import type { PaginatedJobSummaryList } from "../types";
import { canRerun, rerun } from "./JobPage";

const PAGE_SIZE = 50;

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

  return (
    <div class="stack">
      <div class="row">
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
      {value && (
        <TableCard
          columns={["Job", "Model", "State", "Detail", "Submitted", "Duration>", ""]}
          empty="No jobs here. Open a model in the library, then partition or benchmark it."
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
            job.model_name,
            <StateBadge state={job.state} />,
            job.state === "succeeded" && job.message ? (
              <span class="clipped notice warning" title={job.message}>
                {job.message}
              </span>
            ) : (
              <span class="clipped muted">{job.error?.detail ?? job.message}</span>
            ),
            <span class="nowrap">{moment(job.created_at)}</span>,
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
