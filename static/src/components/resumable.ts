/** Large files go up in pieces, by the protocol tus, and on from wherever they stopped. */

import { type DetailedError, Upload as Transfer } from "tus-js-client";

import { api, identity, listAll, parse, PREFIX, type Sending, whileStaying } from "../api";
import type { Upload } from "../types";
import type { Member } from "./folders";

export const PIECE_BYTES = 8 * 1024 ** 2;
/** Ten minutes in all, and afresh after each piece that arrives. */
const RETRY_MS = [0, 500, 1000, 2000, ...Array<number>(200).fill(3000)];
/** No answer, another tab's piece, and a proxy without its server. */
const PASSING = [0, 409, 423, 502, 503, 504];
const RESUME = "Choose the same files again to continue.";

export interface Watcher {
  onProgress: (fraction: number) => void;
  onWaiting: (isWaiting: boolean) => void;
}

export const sizeOf = (members: Member[]) => members.reduce((sum, { file }) => sum + file.size, 0);

export const discard = (uploads: Upload[]) =>
  Promise.allSettled(uploads.map(({ id }) => api("DELETE", `uploads/${id}/`)));

const base64 = (text: string) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));

/** The server keeps the list, so it serves any tab or browser. */
async function begin({ path, file }: Member, model: string, earlier: Upload[]): Promise<Upload> {
  const metadata = { filename: path, modified: String(file.lastModified), model };
  const isSame = ({ size, metadata: { filename, modified } }: Upload) =>
    size === file.size && filename === path && modified === metadata.modified;
  const pairs = Object.entries(metadata).map(([key, text]) => `${key} ${base64(text)}`);
  const headers = { "Upload-Length": String(file.size), "Upload-Metadata": pairs.join(",") };
  return earlier.find(isSame) ?? (await api<Upload>("POST", "uploads/", undefined, headers));
}

function explain({ originalResponse: answer }: Partial<DetailedError>): never {
  const status = answer?.getStatus();
  if (status === 404) throw new Error("Its upload was imported or discarded elsewhere.");
  if (status && answer!.getBody()) parse(status, answer!.getBody());
  throw new Error(`The upload stopped. ${RESUME}`);
}

function transfer(upload: Upload, file: File, signal: AbortSignal, watcher: Watcher) {
  return new Promise<unknown>((resolve, reject) => {
    const sending = new Transfer(file, {
      uploadUrl: `${PREFIX}uploads/${upload.id}/`,
      chunkSize: PIECE_BYTES,
      retryDelays: RETRY_MS,
      storeFingerprintForResuming: false,
      // Signing in again in another tab changes the token.
      onBeforeRequest: (request) =>
        Object.entries(identity()).forEach(([name, value]) => request.setHeader(name, value)),
      onShouldRetry: ({ originalResponse }) => {
        watcher.onWaiting(true);
        return PASSING.includes(originalResponse?.getStatus() ?? 0);
      },
      onChunkComplete: () => watcher.onWaiting(false),
      onProgress: (sent) => watcher.onProgress(sent / file.size),
      onSuccess: resolve,
      onError: reject,
    });
    signal.onabort = () => resolve(sending.abort());
    sending.start();
  }).catch(explain);
}

/** Sends the files, and then posts their ids to `path`. */
export function sendInPieces<T>(
  path: string,
  name: string,
  members: Member[],
  watcher: Watcher,
): Sending<T> {
  const stopping = new AbortController();
  const { signal } = stopping;
  const send = async () => {
    const [earlier, total] = [await listAll<Upload>("uploads/"), sizeOf(members)];
    const uploads: Upload[] = [];
    try {
      // All are begun first, so that a limit is met before the first byte.
      for (const member of members) {
        if (!signal.aborted) uploads.push(await begin(member, name, earlier));
      }
    } catch (failure) {
      await discard(uploads.filter((upload) => !earlier.includes(upload)));
      throw failure;
    }
    let before = 0;
    for (const [index, upload] of uploads.entries()) {
      const onProgress = (part: number) =>
        watcher.onProgress((before + part * upload.size) / total);
      if (upload.offset < upload.size && !signal.aborted) {
        onProgress(upload.offset / upload.size);
        await transfer(upload, members[index]!.file, signal, { ...watcher, onProgress });
      }
      before += upload.size;
    }
    if (signal.aborted) return discard(uploads).then(() => null);
    return api<T>("POST", path, { uploads: uploads.map(({ id }) => id) });
  };
  return { done: whileStaying(send()), cancel: () => stopping.abort() };
}
