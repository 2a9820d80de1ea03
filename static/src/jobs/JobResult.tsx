import type { Benchmark, Job, JobEvent, Manifest } from "../types";
import { BenchmarkResult, RoundsChart } from "./BenchmarkResult";
import { PartitionResult, VerificationTable } from "./PartitionResult";
import { TrainingResult } from "./TrainingResult";

export function JobResult({ job, events }: { job: Job; events: JobEvent[] }) {
  const metrics = events
    .slice(events.findLastIndex((event) => event.type === "started"))
    .filter((event) => event.type === "metric");
  const failedCheck = job.error?.data.verification;
  if (failedCheck) return <VerificationTable verification={failedCheck} />;
  if (job.kind === "train") return <TrainingResult job={job} events={events} />;
  if (job.kind === "partition" && job.result) {
    return <PartitionResult job={job} manifest={job.result as Manifest} />;
  }
  if (job.kind === "benchmark" && job.result) {
    return <BenchmarkResult result={job.result as Benchmark} metrics={metrics} />;
  }
  return job.kind === "benchmark" && metrics.length ? <RoundsChart metrics={metrics} /> : null;
}
