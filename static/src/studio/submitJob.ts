import { api } from "../api";
import type { Job } from "../types";

/** The keys of requests that may have started a job which this tab has not heard of. */
const unanswered = new Map<string, string>();

// crypto.randomUUID is absent over plain HTTP.
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** If the answer is lost, the same request again gets the first job and starts no other. */
export async function submitJob(request: object): Promise<{ job: Job; isEarlier: boolean }> {
  const text = JSON.stringify(request);
  const isRepeat = unanswered.has(text);
  const key = unanswered.get(text) ?? newKey();
  unanswered.set(text, key);
  const job = await api<Job>("POST", "jobs/", request, { "Idempotency-Key": key });
  unanswered.delete(text);
  // A new job is always answered as queued.
  return { job, isEarlier: isRepeat && job.state !== "queued" };
}
