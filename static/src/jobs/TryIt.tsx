import { useEffect, useRef } from "preact/hooks";

import { useAction } from "../actions";
import { api } from "../api";
import { Chat } from "../chat/Chat";
import { ErrorNotice } from "../components/basics";
import { DropZone, oneForm } from "../components/DropZone";
import { Form, textOf } from "../components/Form";
import { some } from "../format";
import { useQuery } from "../hooks";
import type { Job, Manifest } from "../types";
import { Answer } from "./Answer";
import { JobStatus, Notices } from "./JobStatus";
import { useJob } from "./useJob";

const takesText = ({ inputs, tokenizer }: Manifest) =>
  !!tokenizer || (inputs.length === 1 && inputs[0]!.dtype === "string");

function invitation(manifest: Manifest): { title: string; hint: string } {
  const held = new Set(manifest.state?.map(({ input }) => input));
  const inputs = manifest.inputs.filter(({ id }) => !held.has(id));
  const [first, ...others] = inputs;
  const names = some(inputs.map(({ name }) => name));
  if (takesText(manifest))
    return { title: "Or drop a text file here", hint: "A sentence on each line" };
  if (held.size && !manifest.generation)
    return { title: "Drop a stream here", hint: `Frames of ${names}, one in each row` };
  if (!first || others.length)
    return { title: "Drop inputs here", hint: `An .npz file with arrays for ${names}` };
  if (first.columns)
    return { title: "Drop a table here", hint: `A CSV file with ${some(first.columns, 6)}` };
  if (first.picture || first.shape?.length === 4)
    return { title: "Drop a picture here", hint: "Or a folder of pictures, or an .npz file" };
  return { title: "Drop inputs here", hint: "A CSV file with a row for each, or an .npz file" };
}

interface Props {
  job: Job;
  manifest: Manifest;
}

export function TryIt({ job, manifest }: Props) {
  const { generation, tokenizer } = manifest;
  if (!generation || !tokenizer) return <TrySample job={job} manifest={manifest} />;
  return <Chat key={job.id} partition={job.id} hasTemplate={!!generation.chat_template} />;
}

/** Runs a finished partition on a sample of the user's own. */
function TrySample({ job, manifest }: Props) {
  // In the address, so that a reload goes on following it.
  const [tried, setTried] = useQuery("try");
  const { run, error, busy } = useAction();
  const path = `jobs/${job.id}/try/`;
  const show = ({ id }: Job) => setTried(`${job.id}-${id}`);
  const [partition, id] = tried.split("-").map(Number);
  const ask = (values: FormData) =>
    run(() => api<Job>("POST", path, { text: textOf(values, "text") }).then(show));
  return (
    <section class="card stack try" aria-label="Try it">
      <h2>Try it</h2>
      {takesText(manifest) && (
        <Form class="row" onSubmit={ask}>
          <input class="grow" name="text" aria-label="Sentence" placeholder="A sentence" required />
          <button class="primary" disabled={busy}>
            Answer
          </button>
        </Form>
      )}
      <ErrorNotice error={error} />
      <DropZone<Job> {...invitation(manifest)} path={path} forms={oneForm()} onCreated={show} />
      {partition === job.id && id ? <Tried key={id} id={id} /> : null}
    </section>
  );
}

function Tried({ id }: { id: number }) {
  const live = useJob(id);
  const { job, events } = live;
  const place = useRef<HTMLDivElement>(null);
  // In the studio's drawer, the answer would come out of sight.
  useEffect(() => place.current!.scrollIntoView({ block: "nearest" }), [job?.state]);
  return (
    <div class="stack" ref={place}>
      {job?.kind === "try" && job.result ? (
        <Answer job={job} result={job.result} />
      ) : (
        <JobStatus live={live} />
      )}
      <Notices events={events} />
    </div>
  );
}
