import { useEffect, useRef } from "preact/hooks";

import { useAction } from "../actions";
import { api, reach, upload } from "../api";
import { Chat } from "../chat/Chat";
import { Pending } from "../chat/Pending";
import { ErrorNotice } from "../components/basics";
import { DropZone, oneForm } from "../components/DropZone";
import { useQuery } from "../hooks";
import type { Job, Manifest } from "../types";
import { pictureFile } from "../zoo/offered";
import { Answer } from "./Answer";
import { JobStatus, Notices } from "./JobStatus";
import { type Question, useQuestions } from "./questions";
import { invitation, SentenceForm, takesText } from "./samples";
import { useJob } from "./useJob";

interface Props {
  job: Job;
  manifest: Manifest;
}

export function TryIt({ job, manifest }: Props) {
  const { generation, tokenizer } = manifest;
  if (!generation || !tokenizer) return <TrySample job={job} manifest={manifest} />;
  return (
    <Chat
      key={job.id}
      partner={`${job.id}`}
      partition={job.id}
      hasTemplate={!!generation.chat_template}
      pending={(turn, chat) => (
        <Pending key={turn.key} partition={job.id} turn={turn} chat={chat} />
      )}
    />
  );
}

async function put(path: string, question: Question): Promise<Job | null> {
  if ("text" in question) return api<Job>("POST", path, question);
  if ("file" in question) return upload<Job>(path, question).done;
  const picture = await (await reach(question.picture)).blob();
  return put(path, { file: new File([picture], pictureFile(question.picture)) });
}

/** Runs a finished partition on a sample of the user's own. */
function TrySample({ job, manifest }: Props) {
  // In the address, so that a reload goes on following it.
  const [tried, setTried] = useQuery("try");
  const { run, error, busy } = useAction();
  const path = `jobs/${job.id}/try/`;
  const show = ({ id }: Job) => setTried(`${job.id}-${id}`);
  const [partition, id] = tried.split("-").map(Number);
  const ask = (question: Question) =>
    run(() => put(path, question).then((made) => made && show(made)));
  const place = useRef<HTMLElement>(null);
  useQuestions(job.id, busy, (question) => {
    place.current!.scrollIntoView({ block: "nearest" });
    ask(question);
  });
  return (
    <section class="card stack try" aria-label="Try it" ref={place}>
      <h2>Try it</h2>
      {takesText(manifest) && <SentenceForm busy={busy} onAsk={(text) => ask({ text })} />}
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
