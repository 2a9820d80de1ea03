import { useEffect, useRef, useState } from "preact/hooks";

import { identity, parse, reach } from "../api";
import { type Conversation, requestFor, type StreamedReply, type Turn } from "../chat/conversation";
import { Exchange } from "../chat/Exchange";
import { OPTIONS } from "../options";
import type { ChatMessage, Deployment } from "../types";
import { replyUrl } from "./snippets";

const BROKEN = "The reply broke off, as the connection was lost. Send it again.";

interface Chunk {
  error?: { message: string };
  choices?: {
    delta?: { content?: string };
    text?: string;
    finish_reason: "stop" | "length" | null;
  }[];
  usage?: { completion_tokens: number };
}

function bodyFor(model: string, turn: Turn, turns: Turn[]): object {
  const asked = requestFor(turn, turns) as { system?: string; messages?: ChatMessage[] };
  const { system, messages } = asked;
  return {
    model,
    max_tokens: OPTIONS.generate.max_tokens.default,
    ...asked,
    ...{ raw: undefined, system: undefined },
    messages: system && messages ? [{ role: "system", content: system }, ...messages] : messages,
    stream: true,
    stream_options: { include_usage: true },
  };
}

/** Refusals come in OpenAI's shape, or in the API's. */
async function refuse(response: Response): Promise<void> {
  const body = await response.text();
  const said = body.startsWith("{") ? (JSON.parse(body) as Chunk).error?.message : undefined;
  if (response.status === 401) parse(401, '{"code": "not_authenticated"}');
  parse(response.status, said ? JSON.stringify({ detail: said }) : body);
}

/** The server-sent events of a reply, up to its end. */
async function* chunksOf(response: Response): AsyncGenerator<Chunk> {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined) throw new Error(BROKEN);
    const events = (rest + value).split("\n\n");
    rest = events.pop()!;
    for (const data of events.map((event) => /^data: (.*)$/m.exec(event)?.[1])) {
      if (data === "[DONE]") return;
      if (data) yield JSON.parse(data) as Chunk;
    }
  }
}

interface Props {
  deployment: Deployment;
  turn: Turn;
  chat: Conversation;
}

/** The turn that a deployment is answering. Leaving ends its request, and a reload asks again. */
export function ServedTurn({ deployment, turn, chat }: Props) {
  const [answer, setAnswer] = useState("");
  const stopper = useRef(new AbortController()).current;
  useEffect(() => {
    const reply: StreamedReply = { text: "", finish_reason: "cancelled" };
    const started = performance.now();
    const talk = async () => {
      const response = await reach(new URL(replyUrl(deployment, !turn.continues)).pathname, {
        method: "POST",
        headers: { "Content-Type": "application/json", ...identity() },
        body: JSON.stringify(bodyFor(deployment.name, turn, chat.turns)),
        signal: stopper.signal,
      });
      if (!response.ok) await refuse(response);
      for await (const { error, choices, usage } of chunksOf(response)) {
        if (error) throw new Error(error.message);
        const [choice] = choices ?? [];
        reply.text += choice?.delta?.content ?? choice?.text ?? "";
        if (reply.text) reply.first_ms ??= performance.now() - started;
        reply.finish_reason = choice?.finish_reason ?? reply.finish_reason;
        reply.token_count = usage?.completion_tokens;
        setAnswer(reply.text);
      }
    };
    // A page that is going breaks its requests first, and the turn must stay for its return.
    let isLeaving = false;
    const onLeaving = () => (isLeaving = true);
    addEventListener("pagehide", onLeaving, { signal: stopper.signal });
    const finish = () =>
      chat.amend(turn, { result: { ...reply, whole_ms: performance.now() - started } });
    talk().then(finish, (failure: Error) => {
      if (isLeaving) return;
      if (!stopper.signal.aborted) chat.withdraw(turn, failure.message);
      else if (reply.text) finish();
      else chat.withdraw(turn);
    });
    return () => stopper.abort();
  }, []);
  useEffect(() => void (turn.isStopping && stopper.abort()), [turn.isStopping]);
  return <Exchange asked={turn.text} continues={turn.continues} answer={answer} isBusy />;
}
