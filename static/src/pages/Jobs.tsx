import { api } from "../api";
import { ErrorNotice, StateBadge, Table } from "../components/basics";
import { capitalised, duration, moment } from "../format";
import { useLoaded, usePolling, useQuery } from "../hooks";
import { isActive } from "../jobs/useJob";
import type { Job, Page } from "../types";

const KINDS = ["import", "partition", "benchmark", "train", "profile", "autosplit", "offload"];
const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

export function Jobs() {
  const [kind, setKind] = useQuery("kind");
  const [state, setState] = useQuery("state");
  const [page, setPage] = useQuery("page");
  const number = Number(page) || 1;
  const query = new URLSearchParams({ kind, state, page: String(number) }).toString();
  const { value, error, reload } = useLoaded(
    () => api<Page<Job>>("GET", `jobs/?${query}`),
    [query],
  );
  usePolling(reload, value?.results.some(isActive) ?? false);

  const filter = (label: string, options: string[], chosen: string, set: (v: string) => void) => (
    <select
      aria-label={label}
      value={chosen}
      onChange={(event) => (set(event.currentTarget.value), setPage(""))}
    >
      <option value="">Any {label.toLowerCase()}</option>
      {options.map((option) => (
        <option value={option}>{capitalised(option)}</option>
      ))}
    </select>
  );

  return (
    <div class="stack">
      <div class="row">
        <h1 class="grow">Jobs</h1>
        {filter("Kind", KINDS, kind, setKind)}
        {filter("State", STATES, state, setState)}
      </div>
      <ErrorNotice error={error} />
      {value && (
        <div class="card">
          <Table
            columns={["Job", "Model", "State", "Detail", "Submitted", "Duration>"]}
            empty="No jobs here. Open a model in the library, then partition or benchmark it."
            rows={value.results.map((job) => [
              <a class="nowrap" href={`/jobs/${job.id}/`}>
                {capitalised(job.kind)} {job.id}
              </a>,
              job.model_name,
              <StateBadge state={job.state} />,
              <span class="clipped muted">{job.error?.detail ?? job.message}</span>,
              <span class="nowrap">{moment(job.created_at)}</span>,
              duration(job.seconds),
            ])}
          />
        </div>
      )}
      <div class="row">
        {value?.previous && <button onClick={() => setPage(String(number - 1))}>Newer</button>}
        {value?.next && <button onClick={() => setPage(String(number + 1))}>Older</button>}
      </div>
    </div>
  );
}
