import { StageName, Table } from "../components/basics";
import { bytes, percent, plural, small } from "../format";
import type { Job, Manifest, Verification } from "../types";

export function verdict(check: Verification): string {
  return (
    `Verified against ${check.reference}, on ${check.inputs} inputs. The largest error in ` +
    `${plural(check.tensors.length, "tensor")} is ${small(check.max_relative_error)} of its ` +
    `scale, and the limit is ${small(check.relative_tolerance)}.`
  );
}

export function PartitionResult({ job, manifest }: { job: Job; manifest: Manifest }) {
  const { accuracy } = manifest.verification;
  const bundle = job.artifacts.find((artifact) => artifact.name.endsWith(".zip"));
  return (
    <div class="stack">
      <p class="headline">{verdict(manifest.verification)}</p>
      {accuracy && (
        <p class="notice">
          At this precision, the top answer agrees with the unsplit model's on{" "}
          {percent(accuracy.agreement)} of {plural(accuracy.samples, "sample")}.
          {accuracy.unsplit !== null &&
            ` Accuracy goes from ${percent(accuracy.unsplit)} to ${percent(accuracy.split!)}.`}
        </p>
      )}
      {bundle && (
        <div class="row">
          <a class="button primary" href={bundle.url}>
            Download the stages ({bytes(bundle.size)})
          </a>
          <span class="muted">
            Unpack, then run without Stagecut: <code>python run.py sample_inputs.npz out.npz</code>
          </span>
        </div>
      )}
      <div class="card">
        <Table
          columns={["Stage", "Target", "File", "Takes", "Gives", "Nodes>", "Size>"]}
          rows={manifest.stages.map((stage, index) => [
            <StageName index={index} />,
            stage.target,
            <code>{stage.file}</code>,
            stage.inputs.join(", "),
            stage.outputs.join(", "),
            stage.nodes.length,
            bytes(stage.bytes),
          ])}
        />
      </div>
      <VerificationTable verification={manifest.verification} />
    </div>
  );
}

export function VerificationTable({ verification }: { verification: Verification }) {
  return (
    <div class="card">
      <Table
        columns={["From", "Tensor", "Role", "Scale>", "Largest error>", "Relative>", "Check>"]}
        rows={verification.tensors.map((tensor) => [
          <StageName index={tensor.stage} />,
          tensor.id,
          tensor.role,
          small(tensor.scale),
          small(tensor.max_abs_error),
          small(tensor.relative_error),
          <span class={`badge ${tensor.passed ? "succeeded" : "failed"}`}>
            {tensor.passed ? "Matches" : "Differs"}
          </span>,
        ])}
      />
    </div>
  );
}
