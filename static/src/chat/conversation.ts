import { useState } from "preact/hooks";

import { pageUser } from "../session";
import { newKey } from "../studio/submitJob";
import type { ChatMessage, Completion } from "../types";

/** As typed, by the option's name. An empty field means the default. */
export type Settings = Record<string, string | undefined>;

/** A deployment tells less of a reply than a job does. The browser has timed this one. */
export interface StreamedReply extends Pick<Completion, "text" | "finish_reason"> {
  token_count?: number;
  first_ms?: number;
  whole_ms?: number;
}

export interface Turn {
  /** Also its request's idempotency key, so that a reload starts no second job. */
  key: string;
  text: string;
  /** The model goes on with the text, and sees no other turn. */
  continues: boolean;
  settings: Settings;
  job?: number;
  isStopping?: boolean;
  result?: Completion | StreamedReply;
}

interface Kept {
  turns: Turn[];
  draft: string;
  settings: Settings;
  error?: string;
}

export const NUMBERS = ["temperature", "top_p", "seed", "max_tokens"] as const;

function restored(name: string): Kept {
  const stored = sessionStorage.getItem(name);
  return stored ? (JSON.parse(stored) as Kept) : { turns: [], draft: "", settings: {} };
}

/** Each tab has its own conversation with a partition or a deployment, which outlasts a reload. */
export function useConversation(partner: string, hasTemplate: boolean) {
  const name = `chat-1:${pageUser.id}:${partner}`;
  const [kept, setKept] = useState(() => restored(name));
  const change = (changes: (now: Kept) => Partial<Kept>) =>
    setKept((now) => {
      const next = { ...now, ...changes(now) };
      try {
        sessionStorage.setItem(name, JSON.stringify(next));
      } catch {
        // Too much to store. The page still has it.
      }
      return next;
    });
  const continues = !hasTemplate || !!kept.settings.raw;
  return {
    ...kept,
    continues,
    pending: kept.turns.find(({ result }) => !result),
    type: (draft: string) => change(() => ({ draft })),
    set: (settings: Settings) => change(() => ({ settings })),
    warn: (error: string) => change(() => ({ error })),
    clear: () => change(() => ({ turns: [], error: undefined })),
    /** Without a text, the draft is sent. */
    send: (text?: string) =>
      change(({ turns, draft, settings }) => {
        const turn = { key: newKey(), text: text ?? draft, continues, settings };
        if (!turn.text.trim() || turns.some(({ result }) => !result)) return {};
        return { turns: [...turns, turn], draft: text ? draft : "", error: undefined };
      }),
    amend: ({ key }: Turn, changes: Partial<Turn>) =>
      change(({ turns }) => ({
        turns: turns.map((turn) => (turn.key === key ? { ...turn, ...changes } : turn)),
      })),
    /** A message that got no reply goes back to where it was typed. */
    withdraw: ({ key, text }: Turn, error?: string) =>
      change(({ turns, draft }) => {
        const others = turns.filter((turn) => turn.key !== key);
        if (others.length === turns.length) return {};
        return { turns: others, draft: draft ? `${text}\n${draft}` : text, error };
      }),
  };
}

export type Conversation = ReturnType<typeof useConversation>;

export function requestFor({ text, continues, settings }: Turn, turns: Turn[]): object {
  const given = NUMBERS.filter((name) => settings[name]);
  const numbers = Object.fromEntries(given.map((name) => [name, Number(settings[name])]));
  if (continues) return { ...numbers, prompt: text, raw: true };
  const earlier = turns.flatMap(({ text: content, continues: isApart, result }): ChatMessage[] =>
    result && !isApart
      ? [
          { role: "user", content },
          { role: "assistant", content: result.text },
        ]
      : [],
  );
  const messages = [...earlier, { role: "user", content: text }];
  return { ...numbers, messages, system: settings.system?.trim() || undefined };
}
