import { StageName, Stat, Table, TableCard } from "../components/basics";
import { ServeButton, ServedAs } from "../deployments/Serve";
import { Shipping } from "../deployments/Shipping";
import { bytes, milliseconds, percent, plural } from "../format";
import type { Accuracy, CompilerReport, Job, Manifest, Reused } from "../types";
import { SAMPLE } from "./samples";
import { StageSizes } from "./StageSizes";
import { TryIt } from "./TryIt";
import { GenerationFigures, verdict, VerificationTable } from "./Verification";

function argumentsFor({
  inputs: [first],
  outputs,
  files,
  tokenizer,
  generation,
}: Manifest): string {
  if (generation && tokenizer) return '--prompt "Hello"';
  if (outputs[0]?.classes && (tokenizer || first?.columns || first?.picture))
    return tokenizer ? "lines.txt" : first?.columns ? "rows.csv" : "picture.jpg";
  return `${!files || SAMPLE in files ? SAMPLE : "YOUR_INPUTS.npz"} out.npz`;
}

export function PartitionResult({ job, manifest }: { job: Job; manifest: Manifest }) {
  const { accuracy, generation } = manifest.verification;
  const state = manifest.state ?? [];
  const ends = new Set(state.flatMap(({ input, output }) => [input, output]));
  const named = (keys: string[]) => keys.filter((key) => !ends.has(key)).join(", ");
  const kept = (keys: string[]) =>
    plural(keys.filter((key) => ends.has(key)).length, manifest.generation ? "cache" : "tensor");
  const bundle = job.artifacts.find((artifact) => artifact.name.endsWith(".zip"));
  return (
    <div class="stack">
      <p class="headline">{verdict(manifest.verification)}</p>
      <StageSizes manifest={manifest} />
      {accuracy && <AccuracyFigures accuracy={accuracy} />}
      {generation?.quality && <GenerationFigures proof={generation} />}
      {bundle && (
        <div class="row several-lines">
          {!job.read_only && <ServeButton job={job} manifest={manifest} />}
          <a class="button primary" href={bundle.url}>
            Download the stages ({bytes(bundle.size)})
          </a>
          <span class="muted">
            Unpack, then run without Stagecut: <code>python run.py {argumentsFor(manifest)}</code>
          </span>
        </div>
      )}
      {!job.read_only && <ServedAs key={job.id} job={job.id} />}
      {bundle && manifest.stages.length > 1 && <Shipping key={`shipping ${job.id}`} job={job.id} />}
      {bundle && !job.read_only && <TryIt job={job} manifest={manifest} />}
      <TableCard
        columns={[
          ...["Stage", "Target", "File", "Takes", "Gives"],
          ...(state.length ? ["Keeps"] : []),
          "Nodes>",
          "Size>",
        ]}
        rows={manifest.stages.map((stage, index) => [
          <StageName index={index} />,
          <span class="nowrap">{stage.target}</span>,
          <code class="lines">{[stage.file, ...Object.keys(stage.companions)].join("\n")}</code>,
          named(stage.inputs),
          named(stage.outputs),
          ...(state.length ? [<span class="nowrap">{kept(stage.outputs)}</span>] : []),
          stage.nodes.length,
          bytes(stage.bytes),
        ])}
      />
      {manifest.reused && <FromCache {...manifest.reused} />}
      {manifest.stages.map(
        ({ report }, index) => report && <Compiled index={index} report={report} />,
      )}
      <VerificationTable verification={manifest.verification} />
    </div>
  );
}

function FromCache({ stages, reference }: Reused) {
  const numbers = stages.map((index) => index + 1).join(", ");
  const parts = [
    numbers && `${stages.length > 1 ? "stages" : "stage"} ${numbers}`,
    reference && "the unsplit model's results",
  ].filter(Boolean);
  return parts.length ? (
    <p class="muted">From the cache: {parts.join(" and ")}. These files were verified anew.</p>
  ) : null;
}

function AccuracyFigures({ accuracy }: { accuracy: Accuracy }) {
  const { unsplit, split, basis, lossy } = accuracy;
  const choices = lossy?.length ? `with ${lossy.join(", ")}` : "";
  return (
    <div class="card stats">
      {unsplit !== null && (
        <>
          <Stat
            label="Accuracy, unsplit"
            value={percent(unsplit)}
            note={basis ? `measured on ${basis}` : "measured"}
          />
          <Stat
            label="Accuracy of the stages"
            value={percent(split!)}
            note={choices || (lossy && "no choice in this plan is lossy")}
          />
        </>
      )}
      <Stat
        label="Same top answer"
        value={percent(accuracy.agreement)}
        note={`of ${plural(accuracy.samples, "sample")}${unsplit === null && choices ? `, ${choices}` : ""}`}
      />
    </div>
  );
}

function Compiled({ index, report }: { index: number; report: CompilerReport }) {
  return (
    <section class="card stack">
      <h2>
        <StageName index={index} /> on {report.hardware.replaceAll("_", " ")}
      </h2>
      <div class="stats">
        <Stat
          label="Time for one sample"
          value={milliseconds(report.time_ms)}
          note={report.basis}
        />
        <Stat label="SRAM" value={bytes(report.sram_bytes)} note="as compiled" />
        <Stat label="Flash" value={bytes(report.flash_bytes)} note="as compiled" />
      </div>
      <Table
        columns={["Stays on the CPU", "Gives"]}
        empty="No operator stays on the CPU."
        rows={report.cpu_operators.map(({ op, tensor }) => [
          <span class="nowrap">{op}</span>,
          tensor,
        ])}
      />
    </section>
  );
}
