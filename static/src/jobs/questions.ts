/** A question that is asked of a partition before its "Try it" is on screen. */

import { useEffect } from "preact/hooks";

import { useWindowEvent } from "../hooks";
import { pageUser } from "../session";

/** `picture` is the address of one of the zoo's. */
export type Question = { text: string } | { picture: string } | { file: File };

/** Only these do not outlast a reload. */
const files = new Map<number, Question>();
const keyOf = (partition: number) => `question-1:${pageUser.id}:${partition}`;

function take(partition: number): Question | undefined {
  const [stored, file] = [sessionStorage.getItem(keyOf(partition)), files.get(partition)];
  sessionStorage.removeItem(keyOf(partition));
  files.delete(partition);
  return stored ? (JSON.parse(stored) as Question) : file;
}

/** It replaces one that is still waiting. */
export function ask(partition: number, question: Question) {
  take(partition);
  if ("file" in question) files.set(partition, question);
  else sessionStorage.setItem(keyOf(partition), JSON.stringify(question));
  dispatchEvent(new Event("question"));
}

/** Each question reaches `answer` once. While it `isBusy`, the question waits. */
export function useQuestions(
  partition: number | undefined,
  isBusy: boolean,
  answer: (question: Question) => void,
) {
  const look = () => {
    const question = partition && !isBusy && take(partition);
    if (question) answer(question);
  };
  useEffect(look, [partition, isBusy]);
  useWindowEvent("question", look);
}
