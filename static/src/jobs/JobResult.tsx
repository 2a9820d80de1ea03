import type { Benchmark, Job, JobEvent, Manifest, Profile, Proposal, Slicing } from "../types";
import { thisAttempt } from "./attempts";
import { BenchmarkResult, RoundsChart } from "./BenchmarkResult";
import { FederatedResult } from "./FederatedResult";
import { NewModel } from "./NewModel";
import { PartitionResult, VerificationTable } from "./PartitionResult";
import { TrainingResult } from "./TrainingResult";
import { ProfileResult, type ProposalActions, ProposalResult } from "./TuningResults";
import { count, plural, small, some } from "../format";
import type { Model } from "../types";

interface Props {
  job: Job;
  events: JobEvent[];
  proposals?: ProposalActions;
}

export function JobResult({ job, events, proposals }: Props) {
  const metrics = thisAttempt(events).filter((event) => event.type === "metric");
  const failedCheck = job.error?.data.verification;
  if (failedCheck) return <VerificationTable verification={failedCheck} />;
  if (job.kind === "train") return <TrainingResult job={job} events={events} />;
  if (job.kind === "federate") return <FederatedResult job={job} events={events} />;
  if (!job.result) return metrics.length ? <RoundsChart metrics={metrics} /> : null;
  switch (job.kind) {
    case "partition":
      return <PartitionResult job={job} manifest={job.result as Manifest} />;
    case "benchmark":
      return (
        <BenchmarkResult
          result={job.result as Benchmark}
          metrics={metrics}
          trace={job.artifacts[0]?.url}
        />
      );
    case "profile":
      return <ProfileResult profile={job.result as Profile} />;
    case "slice":
      return <SliceResult job={job} result={job.result as Slicing} />;
    case "import":
      return <ImportResult facts={job.result} />;
    case "read_data":
      return <DataResult notes={(job.result as { notes: string[] }).notes} />;
    default:
      return <ProposalResult job={job} proposal={job.result as Proposal} actions={proposals} />;
  }
}

function SliceResult({
  job,
  result: { node, parts, verification },
}: {
  job: Job;
  result: Slicing;
}) {
  return (
    <div class="stack">
      <p class="headline">
        In a new model, {node} is {some(parts)}. Its outputs match the original's within{" "}
        {small(verification.relative_error)} of their scale.
      </p>
      <NewModel job={job} adjective="sliced" />
    </div>
  );
}

function DataResult({ notes }: { notes: string[] }) {
  return (
    <div class="stack">
      <p class="headline">
        The file is read, and stands among your <a href="/datasets/">data sets</a>.
      </p>
      <ul class="muted">
        {notes.map((note) => (
          <li>{note}</li>
        ))}
      </ul>
    </div>
  );
}

function ImportResult({ facts }: { facts: Model["facts"] }) {
  return (
    <p class="headline">
      {facts.format}: {plural(facts.nodes!, "node")} and {count(facts.params!)} parameters.
    </p>
  );
}
