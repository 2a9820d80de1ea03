import type { Benchmark, Job, JobEvent, Manifest, Profile, Proposal } from "../types";
import { BenchmarkResult, RoundsChart } from "./BenchmarkResult";
import { PartitionResult, VerificationTable } from "./PartitionResult";
import { TrainingResult } from "./TrainingResult";
import { ProfileResult, type ProposalActions, ProposalResult } from "./TuningResults";

export function JobResult({
  job,
  events,
  proposals,
}: {
  job: Job;
  events: JobEvent[];
  proposals?: ProposalActions;
}) {
  const metrics = events
    .slice(events.findLastIndex((event) => event.type === "started"))
    .filter((event) => event.type === "metric");
  const failedCheck = job.error?.data.verification;
  if (failedCheck) return <VerificationTable verification={failedCheck} />;
  if (job.kind === "train") return <TrainingResult job={job} events={events} />;
  if (job.kind === "profile" && job.result)
    return <ProfileResult profile={job.result as Profile} />;
  if (["autosplit", "offload"].includes(job.kind) && job.result)
    return <ProposalResult job={job} proposal={job.result as Proposal} actions={proposals} />;
  if (job.kind === "partition" && job.result) {
    return <PartitionResult job={job} manifest={job.result as Manifest} />;
  }
  if (job.kind === "benchmark" && job.result) {
    return (
      <BenchmarkResult
        result={job.result as Benchmark}
        metrics={metrics}
        trace={job.artifacts[0]?.url}
      />
    );
  }
  return job.kind === "benchmark" && metrics.length ? <RoundsChart metrics={metrics} /> : null;
}
