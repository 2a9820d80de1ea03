import type { ComponentChildren } from "preact";

import { stageColour } from "../colours";
import { StageName } from "../components/basics";
import { figure, milliseconds, plural } from "../format";
import { thisAttempt } from "../jobs/attempts";
import type { Completion, Job, JobEvent } from "../types";
import type { StreamedReply } from "./conversation";

const ENDINGS = {
  stop: "Ended by the model",
  length: "Cut off at the token limit",
  context: "Cut off, as the context is full",
  cancelled: "Stopped",
};

export const textSoFar = (events: JobEvent[]) =>
  thisAttempt(events)
    .map((event) => (event.type === "text" ? event.text : ""))
    .join("");

export function Said({ role, children }: { role: string; children: ComponentChildren }) {
  return (
    <p class={`said by-${role}`} dir="auto">
      {children}
    </p>
  );
}

interface Props {
  asked: string;
  continues: boolean;
  answer: string;
  isBusy?: boolean;
  children?: ComponentChildren;
}

/** A message and its reply, or a text and how it goes on. */
export function Exchange({ asked, continues, answer, isBusy, children }: Props) {
  return (
    <div class="exchange" aria-busy={isBusy}>
      {!continues && (
        <>
          <span class="visually-hidden">You:</span>
          <Said role="user">{asked}</Said>
          <span class="visually-hidden">The model:</span>
        </>
      )}
      <Said role="assistant">
        {continues && <strong>{asked}</strong>}
        <span class="reply">{answer}</span>
      </Said>
      {children}
    </div>
  );
}

export function Figures({ result, hasStops }: { result: Completion; hasStops?: boolean }) {
  const { time_to_first_token_ms: first, tokens_per_second: rate, finish_reason: end } = result;
  const facts = [
    end === "stop" && hasStops ? "Ended by the model or a stop text" : ENDINGS[end],
    plural(result.tokens.length, "token"),
    first !== null && `first after ${milliseconds(first)}`,
    rate !== null && `${figure(rate)} tokens/s`,
    `${result.reused_tokens.toLocaleString("en")} of ${plural(result.prompt_tokens, "prompt token")} reused`,
    result.seed !== null && `seed ${result.seed}`,
  ];
  return (
    <div class="figures muted">
      <p>
        {facts.filter(Boolean).map((fact, index) => (
          <>
            {index > 0 && " · "}
            <span class="nowrap">{fact}</span>
          </>
        ))}
      </p>
      <div class="row several-lines">
        <span class="stage-shares" aria-hidden="true">
          {result.stages.map(({ token_ms, prompt_ms }, index) => (
            <span
              style={{ flexGrow: 1000 * (token_ms ?? prompt_ms), background: stageColour(index) }}
            />
          ))}
        </span>
        {result.stages.map(({ token_ms, prompt_ms }, index) => (
          <span title="Measured on the worker, without links or slower devices">
            <StageName index={index} />:{" "}
            {token_ms !== null && `${milliseconds(token_ms)} a token, `}
            {milliseconds(prompt_ms)} for the prompt
          </span>
        ))}
      </div>
    </div>
  );
}

export function StreamedFigures({ result }: { result: StreamedReply }) {
  const { finish_reason: end, token_count: count, first_ms: first, whole_ms: whole } = result;
  const facts = [
    // OpenAI's protocol has one word for both limits.
    end === "length" ? "Cut off at the token limit, or by the context" : ENDINGS[end],
    count !== undefined && plural(count, "token"),
    first !== undefined && `first after ${milliseconds(first)}`,
    whole !== undefined && `${milliseconds(whole)} in all, measured in this browser`,
  ];
  return <p class="figures muted">{facts.filter(Boolean).join(" · ")}</p>;
}

/** One reply, on its job's own page. */
export function Replied({ job, events }: { job: Job & { kind: "generate" }; events: JobEvent[] }) {
  const { partition, system, prompt, messages, raw, stop } = job.params;
  return (
    <section class="card stack chat" aria-label="Conversation">
      {system && <Said role="system">{system}</Said>}
      {messages?.slice(0, -1).map(({ role, content }) => (
        <Said role={role}>{content}</Said>
      ))}
      <Exchange
        asked={prompt ?? messages?.at(-1)?.content ?? ""}
        continues={!!raw}
        answer={job.result?.text ?? textSoFar(events)}
        isBusy={job.state === "running"}
      >
        {job.result && <Figures result={job.result} hasStops={!!stop?.length} />}
      </Exchange>
      <a href={`/jobs/${partition}/`}>Chat with partition {partition}</a>
    </section>
  );
}
