import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

import { ErrorNotice } from "../components/basics";
import { Form } from "../components/Form";
import { plural } from "../format";
import { useQuestions } from "../jobs/questions";
import type { Completion } from "../types";
import { ChatSettings } from "./ChatSettings";
import { type Conversation, type Turn, useConversation } from "./conversation";
import { Exchange, Figures, StreamedFigures } from "./Exchange";
import { cancel } from "./Pending";

const QUESTIONS = ["What is a neural network?", "Write a short poem about the sea."];
const BEGINNINGS = ["Once upon a time,", "The best way to learn a language is"];
/** How far from its end a reader still counts as following the log. */
const NEAR_PIXELS = 40;

interface Props {
  /** Names whom it talks to, and so its conversation. */
  partner: string;
  /** The partition whose questions it takes, if it talks to one. */
  partition?: number;
  hasTemplate: boolean;
  /** Shows the turn whose reply is still to come, and gets that reply. */
  pending: (turn: Turn, chat: Conversation) => ComponentChildren;
}

/** Talks to a language model. */
export function Chat({ partner, partition, hasTemplate, pending: showPending }: Props) {
  const chat = useConversation(partner, hasTemplate);
  const { turns, pending, continues } = chat;
  useQuestions(partition, !!pending, (asked) => "text" in asked && chat.send(asked.text));
  const box = useRef<HTMLTextAreaElement>(null);
  const last = turns.findLast(({ result }) => result);
  // The button that was pressed may go, and the next thing is to type.
  const thenType = (act: () => void) => () => (act(), box.current!.focus({ preventScroll: true }));
  const restart = () => {
    if (pending?.job) cancel(pending.job).catch(() => {});
    chat.clear();
  };
  return (
    <section class="card stack chat" aria-label="Try it">
      <div class="row several-lines">
        <h2 class="grow nowrap">Try it</h2>
        {last?.result && "context" in last.result && <ContextUse result={last.result} />}
        <button disabled={pending ? !pending.job : !turns.length} onClick={thenType(restart)}>
          New conversation
        </button>
      </div>
      <Log length={turns.length}>
        {turns.map((turn) => {
          const { key, text, result } = turn;
          if (!result) return showPending(turn, chat);
          const canGoOn = continues && turn === turns.at(-1) && result.finish_reason === "length";
          return (
            <Exchange key={key} asked={text} continues={turn.continues} answer={result.text}>
              {"stages" in result ? (
                <Figures result={result} />
              ) : (
                <StreamedFigures result={result} />
              )}
              {canGoOn && turn.continues && (
                <button onClick={thenType(() => chat.send(text + result.text))}>Go on</button>
              )}
            </Exchange>
          );
        })}
      </Log>
      {!turns.length && (
        <div class="row several-lines examples">
          <span class="muted">
            {hasTemplate ? "" : "This model has no chat template. "}
            {continues ? "Begin a text, and the stages continue it:" : "Talk to the stages:"}
          </span>
          {(continues ? BEGINNINGS : QUESTIONS).map((text) => (
            <button onClick={thenType(() => chat.send(text))}>{text}</button>
          ))}
        </div>
      )}
      <ErrorNotice error={chat.error} />
      <Composer chat={chat} box={box} thenType={thenType} />
      <ChatSettings chat={chat} hasTemplate={hasTemplate} />
    </section>
  );
}

function ContextUse({ result }: { result: Completion }) {
  const { context } = result;
  const used = Math.min(context, result.prompt_tokens + result.tokens.length);
  return (
    <span
      class="row muted nowrap context-use"
      title="For more, raise Context in the studio and partition again"
    >
      <meter
        value={used}
        max={context}
        high={0.8 * context}
        optimum={0}
        aria-label="Context used"
      />
      {used.toLocaleString("en")} of {plural(context, "token")}
    </span>
  );
}

/** It follows new text, unless its reader has scrolled back. A new turn brings it to the end. */
function Log({ length, children }: { length: number; children: ComponentChildren }) {
  const log = useRef<HTMLDivElement>(null);
  const follows = useRef(true);
  const seen = useRef({ length: 0, top: 0 }).current;
  const follow = () => {
    if (follows.current) log.current!.scrollTop = log.current!.scrollHeight;
  };
  useLayoutEffect(() => {
    if (length > seen.length) {
      follows.current = true;
      log.current!.parentElement!.scrollIntoView({ block: "nearest" });
    }
    seen.length = length;
    follow();
  }, [length]);
  // A plain effect would end only after the log has gone, which the observer sees as a resize.
  useLayoutEffect(() => {
    const observer = new ResizeObserver(follow);
    observer.observe(log.current!.firstElementChild!);
    return () => observer.disconnect();
  }, []);
  const onScroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = log.current!;
    // Text may have come since the last scroll to the end, so only going back counts.
    if (scrollHeight - scrollTop - clientHeight < NEAR_PIXELS) follows.current = true;
    else if (scrollTop < seen.top) follows.current = false;
    seen.top = scrollTop;
  };
  return (
    <div
      class="transcript"
      role="log"
      aria-label="Conversation"
      tabIndex={0}
      hidden={!length}
      ref={log}
      onScroll={onScroll}
    >
      <div class="stack roomy">{children}</div>
    </div>
  );
}

interface ComposerProps {
  chat: Conversation;
  box: { current: HTMLTextAreaElement | null };
  thenType: (act: () => void) => () => void;
}

function Composer({ chat, box, thenType }: ComposerProps) {
  const { pending, continues } = chat;
  const stop = () => pending && chat.amend(pending, { isStopping: true });
  const onKeyDown = (event: KeyboardEvent) => {
    // Enter also picks a word in an input method.
    if (event.isComposing) return;
    if (event.key === "Escape") stop();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    chat.send();
  };
  return (
    <Form class="row composer" onSubmit={thenType(() => (pending ? stop() : chat.send()))}>
      <textarea
        class="grow"
        ref={box}
        rows={1}
        dir="auto"
        aria-label={continues ? "Text to continue" : "Message"}
        placeholder={`${continues ? "A text to continue" : "A message"}. Enter sends it.`}
        title="Shift+Enter starts a new line, and Escape stops a reply"
        value={chat.draft}
        onInput={({ currentTarget }) => chat.type(currentTarget.value)}
        onKeyDown={onKeyDown}
      />
      {pending ? (
        <button disabled={pending.isStopping}>Stop</button>
      ) : (
        <button class="primary" disabled={!chat.draft.trim()}>
          Send
        </button>
      )}
    </Form>
  );
}
