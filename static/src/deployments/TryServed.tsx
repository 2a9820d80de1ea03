import { useEffect, useRef, useState } from "preact/hooks";

import { useAction } from "../actions";
import { upload } from "../api";
import { Chat } from "../chat/Chat";
import { ErrorNotice, NoteList } from "../components/basics";
import { oneForm, type Parcel, ParcelZone } from "../components/DropZone";
import { asFile, type Picked } from "../components/folders";
import { ReadingFields, readingOptions } from "../components/ReadingFields";
import { milliseconds } from "../format";
import { Answered, PICTURE } from "../jobs/Answer";
import { invitation, SAMPLE, SentenceForm, takesText } from "../jobs/samples";
import type { Deployment, Manifest, Predictions } from "../types";
import { ServedTurn } from "./ServedTurn";

type Query = Record<string, string | string[]>;
type Trial = Predictions & { time_ms: number; notes: string[]; file?: File };

interface Props {
  deployment: Deployment;
  manifest: Manifest;
}

export function TryServed({ deployment, manifest }: Props) {
  const { generation, tokenizer } = manifest;
  if (!generation || !tokenizer) return <TrySample deployment={deployment} manifest={manifest} />;
  return (
    <Chat
      partner={`deployment-${deployment.id}`}
      hasTemplate={!!generation.chat_template}
      pending={(turn, chat) => (
        <ServedTurn key={turn.key} deployment={deployment} turn={turn} chat={chat} />
      )}
    />
  );
}

function TrySample({ deployment, manifest }: Props) {
  const [trial, setTrial] = useState<Trial>();
  const { run, error, busy, clearError } = useAction();
  const form = useRef<HTMLFormElement>(null);
  const send = (query: Query, body: Blob, onProgress?: (part: number) => void) => {
    // An earlier answer would pass for this one's.
    setTrial(undefined);
    const pairs = Object.entries(query).flatMap(([key, all]) =>
      [all].flat().map((one) => [key, one]),
    );
    const path = `deployments/${deployment.id}/try/?${new URLSearchParams(pairs)}`;
    return upload<Trial>(path, body, onProgress);
  };
  const ask = (kind: string, text = "") =>
    run(async () => setTrial((await send({ as: kind }, new Blob([text])).done)!));
  const parcels = async (picked: Picked[]) =>
    (await oneForm()(await Promise.all(picked.map(asFile)))).map(({ file }): Parcel<Trial> => ({
      name: file.name,
      size: file.size,
      send: ({ onProgress }) => {
        const typed = form.current && readingOptions(new FormData(form.current));
        const { done, cancel } = send({ ...typed, filename: file.name }, file, onProgress);
        clearError();
        return { done: done.then((answer) => answer && { ...answer, file }), cancel };
      },
    }));
  return (
    <section class="card stack try" aria-label="Try it">
      <div class="row">
        <h2 class="grow">Try it</h2>
        {(!manifest.files || SAMPLE in manifest.files) && (
          <button disabled={busy} onClick={() => ask("sample")}>
            Send the bundle's sample
          </button>
        )}
      </div>
      {takesText(manifest) && <SentenceForm busy={busy} onAsk={(text) => ask("text", text)} />}
      <ErrorNotice error={error} />
      <ParcelZone<Trial> {...invitation(manifest)} parcels={parcels} onCreated={setTrial} />
      {manifest.inputs.length === 1 && !takesText(manifest) && (
        <form ref={form} class="stack" onSubmit={(event) => event.preventDefault()}>
          <ReadingFields />
        </form>
      )}
      {trial && <Tried trial={trial} />}
    </section>
  );
}

function Tried({ trial }: { trial: Trial }) {
  const [picture, setPicture] = useState<string>();
  useEffect(() => {
    const url = trial.file && PICTURE.test(trial.file.name) ? URL.createObjectURL(trial.file) : "";
    setPicture(url);
    return () => URL.revokeObjectURL(url);
  }, [trial]);
  return (
    <>
      <Answered result={trial} picture={picture} />
      <p class="muted">Answered in {milliseconds(trial.time_ms)}, measured at the deployment.</p>
      <NoteList notes={trial.notes} />
    </>
  );
}
