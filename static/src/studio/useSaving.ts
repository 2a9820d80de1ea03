import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { api, type ApiError } from "../api";
import { useWindowEvent } from "../hooks";
import type { Plan } from "../types";
import { type Draft, toStages } from "./draft";

const RETRY_MS = 3000;

/** What has happened to the stored plan behind this tab's back. Only the user can settle it. */
export type Conflict = { kind: "changed"; theirs: Plan } | { kind: "deleted" | "model deleted" };

/** What the plan is estimated for. It is no part of a revision: the last change stands. */
type SavedWorkload = Required<Pick<Plan, "purpose" | "batch_size" | "context" | "streams">>;

const workloadOf = ({ purpose, batch_size, context, streams }: Plan): SavedWorkload => ({
  purpose,
  batch_size,
  context,
  streams,
});

const ignore = () => {};
const orMissing = (error: ApiError) => (error.code === "not_found" ? null : Promise.reject(error));

/** `known.revision` is read once the answer is in, as the user may settle a conflict meanwhile. */
async function conflictWith(
  plan: Plan,
  known: { revision: number },
  onRead: (theirs: Plan) => void = ignore,
): Promise<Conflict | undefined> {
  const theirs = await api<Plan>("GET", `plans/${plan.id}/`).catch(orMissing);
  if (theirs) onRead(theirs);
  if (theirs) return theirs.revision === known.revision ? undefined : { kind: "changed", theirs };
  const model = await api("GET", `models/${plan.model}/`).catch(orMissing);
  return { kind: model ? "deleted" : "model deleted" };
}

/** Keeps the stored plan equal to `draft`. Edits that come during a save are sent as one. */
export function useSaving(plan: Plan, draft: Draft, readOnly: boolean) {
  const [error, setError] = useState<Error>();
  const [conflict, setConflict] = useState<Conflict>();
  const [, redraw] = useState({});
  const [opened] = useState(() => workloadOf(plan));
  const { current: state } = useRef({
    workload: opened,
    savedWorkload: opened,
    revision: plan.revision,
    saved: draft,
    latest: draft,
    /** Sent, and not known to have arrived. */
    unanswered: undefined as Draft | undefined,
    queue: Promise.resolve(),
    nextSave: undefined as Promise<void> | undefined,
    abandoned: false,
  });
  state.latest = draft;
  const isWorkloadUnsent = () => state.workload !== state.savedWorkload;
  const isUnsent = () =>
    !readOnly && (state.latest !== state.saved || !!state.unanswered || isWorkloadUnsent());

  /** Requests about the plan go one at a time, so that each knows the revision before it. */
  const inTurn = <T>(work: () => Promise<T>): Promise<T> => {
    const turn = state.queue.then(work).catch(async (failure: ApiError) => {
      if (failure.code === "plan_changed" || failure.code === "not_found") {
        const found = await conflictWith(plan, state);
        setConflict(found);
        if (found) throw new Unsettled();
      }
      throw failure;
    });
    state.queue = turn.then(ignore, ignore);
    return turn;
  };

  const patch = async (sent: Draft) => {
    const before = state.unanswered;
    state.unanswered = sent;
    const body = { stages: toStages(sent), revision: state.revision };
    const stored = await api<Plan>("PATCH", `plans/${plan.id}/`, body).catch(
      (failure: ApiError) => {
        // A refusal settles this attempt, but not an earlier one.
        if (failure.code) state.unanswered = before;
        throw failure;
      },
    );
    Object.assign(state, { revision: stored.revision, saved: sent, unanswered: undefined });
    setConflict(undefined);
    redraw({});
  };
  const store = async (wanted: Draft) => {
    if (readOnly) return;
    // If it did arrive, the next save would take it for another tab's. A repeat does no harm.
    if (state.unanswered) await patch(state.unanswered);
    if (wanted !== state.saved) await patch(wanted);
    if (!isWorkloadUnsent()) return;
    const sent = state.workload;
    await api("PATCH", `plans/${plan.id}/`, sent);
    state.savedWorkload = sent;
    redraw({});
  };
  const followWorkload = (theirs: Plan) => {
    if (isWorkloadUnsent()) return;
    state.workload = state.savedWorkload = workloadOf(theirs);
    redraw({});
  };

  const save = () =>
    (state.nextSave ??= inTurn(async () => {
      state.nextSave = undefined;
      await store(state.latest);
      setError(undefined);
    }));
  const autosave = () =>
    void save().catch((failure: Error) =>
      setError(failure instanceof Unsettled ? undefined : failure),
    );
  const check = () =>
    void inTurn(async () => {
      if (!state.unanswered) setConflict(await conflictWith(plan, state, followWorkload));
    }).catch(ignore);

  useLayoutEffect(() => void (conflict || autosave()), [draft, conflict]);
  useEffect(() => {
    if (!error) return;
    const timer = setTimeout(autosave, RETRY_MS);
    return () => clearTimeout(timer);
  }, [error]);
  useWindowEvent("reconnected", () => (autosave(), check()));
  useWindowEvent("focus", check);
  useWindowEvent("beforeunload", (event) => {
    if (isUnsent() && !state.abandoned) event.preventDefault();
  });

  return {
    unsent: isUnsent(),
    error: error?.message,
    conflict,
    revision: state.revision,
    workload: state.workload,
    setWorkload(workload: SavedWorkload) {
      state.workload = workload;
      redraw({});
      if (!conflict) autosave();
    },
    save,
    /** Runs `work` while the stored plan is the draft as it is now, whatever is edited meanwhile. */
    whileStored<T>(work: (revision: number) => Promise<T>): Promise<T> {
      const shown = state.latest;
      return inTurn(() => store(shown).then(() => work(state.revision))).finally(autosave);
    },
    /** Ends a conflict: from here on, saves replace `theirs`. */
    accept(theirs: Draft, revision: number) {
      Object.assign(state, { revision, saved: theirs, unanswered: undefined });
      setConflict(undefined);
      check();
    },
    /** The edit is kept elsewhere or not wanted, so the page may be left without a warning. */
    abandon: () => void (state.abandoned = true),
  };
}

/** A request that a conflict has stopped. The conflict's own notice says more. */
export class Unsettled extends Error {
  message = "This plan was changed or deleted elsewhere. First choose what to keep.";
}

export type Saving = ReturnType<typeof useSaving>;
