/** Takes what the model takes, and has the plan's stages answer. It partitions them if need be. */

import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { Form, textOf } from "../components/Form";
import { ask, type Question } from "../jobs/questions";
import { isActive } from "../jobs/useJob";
import type { Graph, Job, JobSummary, Model, Plan } from "../types";
import { pictureName, useOffered } from "../zoo/offered";
import type { Launcher } from "./JobForm";
import type { Saving } from "./useSaving";
import { type Conversations, conversationsOf, type Workload } from "./useWorkload";

interface Props {
  model: Model;
  graph: Graph;
  plan: Plan;
  saving: Saving;
  workload: Workload;
  launcher: Launcher;
  /** Opens a job in the drawer. */
  onShow: (job: number) => void;
}

/** The plan's latest partition, if that is, or will be, of the plan and model as they are now. */
async function partitionOf(plan: Plan, { context, streams }: Conversations) {
  const latest = `jobs/?kind=partition&plan=${plan.id}&page_size=1`;
  const [listed] = (await api<{ results: JobSummary[] }>("GET", latest)).results;
  const job = listed && (await api<Job>("GET", `jobs/${listed.id}/`));
  if (job?.kind !== "partition" || job.plan_changed || job.model_changed) return undefined;
  const isAlike = job.params.context == context && job.params.streams == streams;
  const hasStages = job.artifacts.some(({ name }) => name.endsWith(".zip"));
  return isAlike && (hasStages || (isActive(job) && !job.cancel_requested)) ? job.id : undefined;
}

const jobInDrawer = () => Number(new URLSearchParams(location.search).get("job"));

export function TryBar({ model, graph, plan, saving, workload, launcher, onShow }: Props) {
  const offered = useOffered(model);
  const { run, error, busy } = useAction();
  const conversations = conversationsOf(workload);
  const partition = async () => {
    await saving.save();
    const earlier = await partitionOf(plan, conversations);
    if (earlier) return earlier;
    const before = jobInDrawer();
    await launcher.start("partition", conversations);
    return jobInDrawer() === before ? undefined : jobInDrawer();
  };
  const send = (question: Question) =>
    run(async () => {
      const job = await partition();
      // Where none was started, the studio says why.
      if (!job) return;
      ask(job, question);
      onShow(job);
    });
  if (model.read_only || !graph.runnable) return null;
  const disabled = busy || launcher.disabled;
  const [first, ...others] = graph.inputs;
  const takesText = !!graph.processing?.tokenizer || (first?.dtype === "string" && !others.length);
  const takesPicture = !others.length && first?.shape?.length === 4;
  return (
    <div class="try-bar" role="group" aria-label="Ask the split model" title={launcher.obstacle}>
      <Form class="row" onSubmit={(values) => send({ text: textOf(values, "asked") })}>
        <strong class="nowrap">Try it</strong>
        {offered?.texts.map((text) => (
          <button type="button" disabled={disabled} onClick={() => send({ text })}>
            {text}
          </button>
        ))}
        {offered?.pictures.map((picture) => (
          <button
            type="button"
            title={`One of our ${offered.pictures_are}`}
            disabled={disabled}
            onClick={() => send({ picture })}
          >
            <img src={picture} alt="" width={22} height={22} />
            {pictureName(picture)}
          </button>
        ))}
        {takesText ? (
          <>
            <input
              class="grow"
              name="asked"
              aria-label="Text to try"
              placeholder={graph.generates ? "Say something to it" : "Write a sentence"}
              autocomplete="off"
              pattern=".*\S.*"
              required
            />
            <button disabled={disabled}>Ask</button>
          </>
        ) : (
          <label class="button">
            {takesPicture ? "Your own picture…" : "Your own inputs…"}
            <input
              class="visually-hidden"
              type="file"
              disabled={disabled}
              onChange={({ currentTarget: input }) => {
                const file = input.files?.[0];
                if (file) send({ file });
                input.value = "";
              }}
            />
          </label>
        )}
        <span class="muted">Partitions this plan, and runs its stages.</span>
      </Form>
      <ErrorNotice error={error} />
    </div>
  );
}
