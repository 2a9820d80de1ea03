/** The zoo's trained models, each a click away from its story's plan. */

import { useEffect, useRef, useState } from "preact/hooks";

import { leave, useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { bytes } from "../format";
import { useLoaded, useQuery, useRefreshed } from "../hooks";
import { JobProgress } from "../jobs/JobStatus";
import { isActive, useJob } from "../jobs/useJob";
import type { HubReach, OfferedModel, ZooStart } from "../types";
import { loadOffered, pictureName, repoOf } from "./offered";

interface Props {
  /** The ids of the user's models. */
  own: number[];
  /** False while leaving the page would lose something. */
  mayLeave: () => boolean;
  onChange: () => void;
}

const needsHub = (model: OfferedModel) => !!repoOf(model) && !model.imported && !model.obstacle;

export function TrainedModels(props: Props) {
  const { value: models, error } = useRefreshed(loadOffered, [props.own.join()]);
  const asks = !!models?.some(needsHub);
  const askHub = async () => (asks ? api<HubReach>("GET", "sources/hub/") : undefined);
  const { value: hub } = useLoaded(askHub, [asks]);
  return (
    <section class="stack">
      <h2>Start with a trained model</h2>
      <ErrorNotice error={error} />
      <div class="leads">
        {models?.map((model) => (
          <Card
            key={model.name}
            model={model}
            doubt={needsHub(model) ? hub?.obstacle : null}
            {...props}
          />
        ))}
      </div>
    </section>
  );
}

interface CardProps extends Props {
  model: OfferedModel;
  /** It disables nothing, since a worker may reach the Hub or have a copy. */
  doubt?: string | null;
}

function Card({ model, doubt, own, mayLeave, onChange }: CardProps) {
  // As JOB or JOB.STORY in the address, so that a reload goes on, or shows why it failed.
  const [awaited, setAwaited] = useQuery(model.name);
  const [job, awaitedStory] = awaited.split(".");
  const [isWaiting, setWaiting] = useState(!!awaited);
  const [studio, setStudio] = useState<string>();
  const { run, error, busy } = useAction();
  const advance = (story?: string) =>
    run(async () => {
      setWaiting(false);
      const start = await api<ZooStart>("POST", "zoo/start/", { name: model.name, story });
      onChange();
      setWaiting(!start.is_done);
      setAwaited(start.is_done ? "" : [start.job, story].filter(Boolean).join("."));
      if (!start.is_done) return;
      const found = story ? `?plan=${start.plan}&story=${story}&search=${start.job}` : "";
      const address = `/models/${start.model}/${found}`;
      if (mayLeave()) await leave(address);
      else setStudio(address);
    });
  const starts = useRef<HTMLDivElement>(null);
  // The new model's row, above, would push its progress out of sight.
  useEffect(() => {
    if (isWaiting && mayLeave()) starts.current!.scrollIntoView({ block: "nearest" });
  }, [job, own.length]);
  const disabled = busy || isWaiting || !!model.obstacle;
  const repo = repoOf(model);
  const warning = model.obstacle ?? doubt;
  return (
    <article class="card stack" aria-label={model.kind}>
      <div>
        <span class="muted">{model.kind}</span>
        <h3>{model.name}</h3>
        <span class="muted facts">
          {bytes(model.size)} · {model.licence} ·{" "}
          {repo ? (
            <a href={`https://huggingface.co/${repo}`} rel="noreferrer">
              on the Hub
            </a>
          ) : (
            "works offline"
          )}
        </span>
      </div>
      <p>{model.summary}</p>
      <Samples model={model} />
      {warning && <p class="notice warning">{warning}</p>}
      <div class="stack starts" ref={starts}>
        {job && (
          <Awaited
            key={job}
            id={Number(job)}
            onEnd={(succeeded) =>
              succeeded ? advance(awaitedStory) : (setWaiting(false), onChange())
            }
          />
        )}
        <ErrorNotice error={error} />
        {studio && <a href={studio}>It is done. Open it in the studio</a>}
        {model.stories.map(({ name, title, machines }, index) => (
          <button
            class={index ? "" : "primary"}
            title={`Finds the best split for ${machines}`}
            disabled={disabled}
            onClick={() => advance(name)}
          >
            {title}
          </button>
        ))}
        <button class="link" disabled={disabled} onClick={() => advance()}>
          {model.imported ? "Open your copy" : "Only open it"}
        </button>
      </div>
    </article>
  );
}

function Samples({ model: { texts, pictures, pictures_are } }: { model: OfferedModel }) {
  if (!pictures.length) return <p class="muted facts">Try it on “{texts[0]}”</p>;
  return (
    <div class="row muted facts">
      {pictures.map((url) => (
        <img src={url} alt={pictureName(url)} width={32} height={32} />
      ))}
      <span>Try it on these {pictures_are}</span>
    </div>
  );
}

function Awaited({ id, onEnd }: { id: number; onEnd: (succeeded: boolean) => void }) {
  const live = useJob(id);
  const { job, error } = live;
  const hasEnded = job ? !isActive(job) : !!error;
  useEffect(() => void (hasEnded && onEnd(job?.state === "succeeded")), [hasEnded]);
  const work = job?.kind === "import" ? "The import" : "The search";
  if (!job) return <ErrorNotice error={error} />;
  if (job.state === "cancelled") return <p class="notice">{work} was cancelled.</p>;
  if (job.error) return <ErrorNotice error={`${work} failed. ${job.error.detail}`} />;
  return (
    <div class="awaited">
      <strong>{job.kind === "import" ? "Importing it" : "Finding the best split"}</strong>
      <JobProgress live={live} />
    </div>
  );
}
