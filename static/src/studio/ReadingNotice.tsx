import { useState } from "preact/hooks";

import { useAction } from "../actions";
import { api, type ApiError } from "../api";
import { ErrorNotice } from "../components/basics";
import { useWindowEvent } from "../hooks";
import type { Model } from "../types";
import type { Saving } from "./useSaving";

/** Whether the model has been read again since this page loaded its graph. */
export function useReading(model: Model) {
  const [outdated, setOutdated] = useState(false);
  const check = () =>
    api<Model>("GET", `models/${model.id}/`).then(
      ({ reading }) => setOutdated(reading !== model.reading),
      // A lost connection and a deleted model have their own notices.
      () => {},
    );
  useWindowEvent("focus", check);
  useWindowEvent("reconnected", check);
  /** Catches the refusal of a request that named this page's reading, and no other failure. */
  const onRefused = (failure: ApiError) => {
    if (failure.code !== "model_changed") throw failure;
    setOutdated(true);
  };
  return { id: model.reading, outdated, onRefused };
}

export type Reading = ReturnType<typeof useReading>;

export function ReadingNotice({ model, saving }: { model: Model; saving: Saving }) {
  const { run, error, busy } = useAction();
  const reload = () => saving.save().then(() => location.reload());
  return (
    <>
      <div class="notice warning row" role="alert">
        <span class="grow">
          This model was given other input shapes or weights elsewhere, and this page shows the old
          ones. {!model.read_only && "No job starts until you reload. Your plan is saved first."}
        </span>
        <button disabled={busy} onClick={() => run(reload)}>
          Reload
        </button>
      </div>
      <ErrorNotice error={error} />
    </>
  );
}
