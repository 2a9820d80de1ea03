import { leave, useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { Form, textOf } from "../components/Form";
import { bytes } from "../format";
import type { Job } from "../types";

export function NewModel({ job, adjective }: { job: Job; adjective: string }) {
  const [file] = job.artifacts;
  return (
    <div class="row several-lines">
      {job.new_model && !job.read_only && (
        <a class="button primary" href={`/models/${job.new_model}/`}>
          Open the {adjective} model
        </a>
      )}
      {file && (
        <a class="button" href={file.url}>
          Download it ({bytes(file.size)})
        </a>
      )}
    </div>
  );
}

export function Resume({ job }: { job: Job }) {
  const { run, error, busy } = useAction();
  const resume = (values: FormData) => {
    const rate = textOf(values, "rate");
    run(async () => {
      const changes = rate ? { learning_rate: rate } : {};
      const next = await api<Job>("POST", `jobs/${job.id}/resume/`, changes);
      await leave(`/jobs/${next.id}/`);
    });
  };
  if (!job.resumable || job.read_only) return null;
  return (
    <Form class="row several-lines" busy={busy} onSubmit={resume}>
      <button class="primary">Resume from the last checkpoint</button>
      <input
        name="rate"
        type="number"
        step="any"
        min={0}
        aria-label="New learning rate"
        placeholder="Same learning rate"
      />
      <ErrorNotice error={error} />
    </Form>
  );
}
