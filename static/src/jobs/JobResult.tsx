import { Replied } from "../chat/Exchange";
import { NoteList, Table } from "../components/basics";
import { capitalised, count, plural, small, some, samplesOf } from "../format";
import type { ImportResult, Job, JobEvent, SliceResult } from "../types";
import { Answer } from "./Answer";
import { BenchmarkResult, MeasuredSoFar } from "./BenchmarkResult";
import { FederatedResult } from "./FederatedResult";
import { NewModel } from "./NewModel";
import { PartitionResult } from "./PartitionResult";
import { Transfers } from "./Transfers";
import { Precision } from "./Precision";
import { TrainingResult } from "./TrainingResult";
import { ProfileResult } from "./ProfileResult";
import { type ProposalActions, ProposalResult } from "./TuningResults";
import { VerificationTable } from "./Verification";

interface Props {
  job: Job;
  events: JobEvent[];
  proposals?: ProposalActions;
}

export function JobResult({ job, events, proposals }: Props) {
  const failedCheck = job.error?.data?.verification;
  if (failedCheck) return <VerificationTable verification={failedCheck} />;
  if (job.kind === "train") return <TrainingResult job={job} events={events} />;
  if (job.kind === "federate") return <FederatedResult job={job} events={events} />;
  if (job.kind === "generate") return <Replied job={job} events={events} />;
  if (!job.result) return <MeasuredSoFar job={job} events={events} />;
  switch (job.kind) {
    case "partition":
      return (
        <div class="stack">
          <PartitionResult job={job} manifest={job.result} />
          <Precision choice={job.result.precision} />
          <Transfers manifest={job.result} />
        </div>
      );
    case "benchmark":
      return (
        <div class="stack">
          <BenchmarkResult result={job.result} trace={job.artifacts[0]?.url} />
          <Precision choice={job.result.precision} />
        </div>
      );
    case "profile":
      return <ProfileResult profile={job.result} />;
    case "slice":
      return <Sliced job={job} {...job.result} />;
    case "try":
      return <Answer job={job} result={job.result} />;
    case "import":
      return <Imported {...job.result} />;
    case "read_data":
      return <DataRead notes={job.result.notes} />;
    case "autosplit":
    case "offload":
      return <ProposalResult job={job} proposal={job.result} actions={proposals} />;
    default:
      return <PlainResult job={job} />;
  }
}

/** For a kind of job that has no page of its own. */
function PlainResult({ job }: { job: Job }) {
  const { summary, ...rest } = job.result as { summary?: string };
  const rows = Object.entries(rest)
    .filter(([, value]) => typeof value !== "object")
    .map(([name, value]) => [capitalised(name.replaceAll("_", " ")), String(value)]);
  return (
    <div class="stack">
      <p class="headline">{summary}</p>
      <Table columns={["Figure", "Value>"]} rows={rows} />
    </div>
  );
}

function Sliced({ job, node, parts, verification, ...result }: SliceResult & { job: Job }) {
  return (
    <div class="stack">
      <p class="headline">
        In a new model, {node} is {some(parts)}. Its outputs match the original's within{" "}
        {small(verification.relative_error)} of their scale, on {samplesOf(result)}.
      </p>
      <NewModel job={job} adjective="sliced" />
    </div>
  );
}

function DataRead({ notes }: { notes: string[] }) {
  return (
    <div class="stack">
      <p class="headline">
        The file is read, and stands among your <a href="/datasets/">data sets</a>.
      </p>
      <NoteList notes={notes} />
    </div>
  );
}

function Imported({ format, nodes, params }: ImportResult) {
  return (
    <p class="headline">
      {format}: {plural(nodes, "node")} and {count(params)} parameters.
    </p>
  );
}
