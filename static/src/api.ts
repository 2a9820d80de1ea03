import { withLabels } from "./labels";
import { csrfToken, pageUser } from "./session";
import type { Error as Refusal, ErrorData } from "./types";

export const PREFIX = "/api/v1/";
const UNREACHABLE = "The server cannot be reached. Check that Stagecut is running, and try again.";
export const SIGNED_OUT = "You are signed out. Sign in, and try again.";

export const identity = () => ({ "X-CSRFToken": csrfToken(), "X-Page-User": pageUser.id });

export class ApiError extends Error {
  code?: string;
  data?: ErrorData;
}

/** The page's user is signed out, whether or not another has signed in. */
export const isSignedOut = ({ code }: ApiError) =>
  code === "not_authenticated" || code === "other_user";

/** `kind` is that of the job which the request asked for, if any. */
export function parse<T>(status: number, body: string, kind?: string): T {
  const read = <Sent>() => withLabels(JSON.parse(body) as Sent, kind);
  if (status >= 200 && status < 300) return (body ? read() : undefined) as T;
  let detail = `The server answered ${status}. Try again, or look at its log.`;
  let code: string | undefined;
  let data: ErrorData | undefined;
  try {
    ({ detail = detail, code, data } = read<Partial<Refusal>>());
  } catch {
    // A proxy's error page is not JSON.
  }
  // The server's own advice is for scripts.
  if (code === "not_authenticated") detail = SIGNED_OUT;
  const error = Object.assign(new ApiError(detail), { code, data });
  if (isSignedOut(error)) window.dispatchEvent(new CustomEvent("signed-out", { detail: error }));
  throw error;
}

/** Never from the cache, where the Back button would find old answers. */
export function reach(url: string, options?: RequestInit): Promise<Response> {
  return fetch(url, { cache: "no-store", ...options }).catch((failure: Error) => {
    if (options?.signal?.aborted) throw failure;
    window.dispatchEvent(new Event("unreachable"));
    return Promise.reject(new Error(UNREACHABLE));
  });
}

export async function api<T>(
  method: string,
  path: string,
  body?: object,
  headers?: Record<string, string>,
): Promise<T> {
  const response = await reach(PREFIX + path, {
    method,
    headers: { "Content-Type": "application/json", ...identity(), ...headers },
    body: body === undefined ? undefined : JSON.stringify(body),
  });
  return parse<T>(response.status, await response.text(), (body as { kind?: string })?.kind);
}

export async function listAll<T>(path: string, query = ""): Promise<T[]> {
  const items: T[] = [];
  for (let number = 1; ; number++) {
    const page = await api<{ results: T[]; next?: string | null }>(
      "GET",
      `${path}?page_size=500&page=${number}&${query}`,
    );
    items.push(...page.results);
    if (!page.next) return items;
  }
}

export interface Sending<T> {
  /** Resolves to null if the upload was cancelled. */
  done: Promise<T | null>;
  cancel: () => void;
}

/** Leaving the page would end an upload, so the browser asks first. */
export function whileStaying<T>(sending: Promise<T>): Promise<T> {
  const warn = (event: Event) => event.preventDefault();
  addEventListener("beforeunload", warn);
  return sending.finally(() => removeEventListener("beforeunload", warn));
}

/** Through XMLHttpRequest, because fetch does not report the progress of an upload. */
export function upload<T>(
  path: string,
  fields: Record<string, File | File[] | string | string[]> | Blob,
  onProgress: (fraction: number) => void = () => {},
): Sending<T> {
  const request = new XMLHttpRequest();
  const form = new FormData();
  for (const [name, values] of Object.entries(fields instanceof Blob ? {} : fields)) {
    for (const value of [values].flat()) form.append(name, value);
  }
  const sent = new Promise<boolean>((resolve, reject) => {
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onload = () => resolve(true);
    request.onabort = () => resolve(false);
    request.onerror = () => reject(new Error(UNREACHABLE));
  });
  const done = whileStaying(sent).then((arrived) =>
    arrived ? parse<T>(request.status, request.responseText) : null,
  );
  request.open("POST", PREFIX + path);
  for (const [name, value] of Object.entries(identity())) request.setRequestHeader(name, value);
  request.send(fields instanceof Blob ? fields : form);
  return { done, cancel: () => request.abort() };
}
