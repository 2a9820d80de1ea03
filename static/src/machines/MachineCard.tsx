import { useEffect, useRef } from "preact/hooks";

import { useAction } from "../actions";
import { api, type ApiError } from "../api";
import { ErrorNotice, Stat } from "../components/basics";
import { DialogButton } from "../components/Dialog";
import { Copyable } from "../deployments/Copyable";
import { bytes, capitalised, figure, milliseconds, moment } from "../format";
import type { InvitedMachine, JoinedMachine } from "../types";

const TONES = { waiting: "running", online: "succeeded", offline: "failed" };
const OTHERS_REJOIN =
  "If it has joined, the other machines rejoin with new keys, which interrupts what runs on them.";

interface Props {
  machine: JoinedMachine;
  mayManage: boolean;
  /** Known only to the page that asked for it. */
  line?: string;
  onLine: (id: string, line?: string) => void;
  onChange: () => void;
}

export function MachineCard({ machine, mayManage, line, onLine, onChange }: Props) {
  const { id, name, state, activity, problem } = machine;
  const path = `machines/${id}/`;
  const { run, error, busy } = useAction();
  const remove = async () => {
    await api("DELETE", path).catch((failure: ApiError) => {
      // Another tab has removed it already.
      if (failure.code !== "not_found") throw failure;
    });
    onChange();
  };
  const renew = async () => {
    const { line_id, join } = await api<InvitedMachine>("POST", `${path}renew/`);
    onLine(line_id, join);
  };
  return (
    <section class="card stack" aria-label={name}>
      <div class="row several-lines">
        <h2>{name}</h2>
        <span class={`badge ${TONES[state]}`}>{capitalised(state)}</span>
        <span class="muted">{machine.address}</span>
        {mayManage && (
          <span class="actions">
            <button
              class="quiet"
              aria-label={`Measure the link of ${name}`}
              disabled={state !== "online" || machine.is_measuring || busy}
              onClick={() => run(() => api("POST", `${path}measure/`).then(onChange))}
            >
              {machine.is_measuring && state === "online" ? "Measuring…" : "Measure the link"}
            </button>
            <DialogButton verb="New line" subject={name} confirm="Issue it" onConfirm={renew}>
              <p>Its old line stops working, and the machine leaves until you run the new one.</p>
              <p>{OTHERS_REJOIN}</p>
            </DialogButton>
            <DialogButton verb="Remove" subject={name} onConfirm={remove}>
              <p>It loses its access, and plans that name it cannot run until it is added again.</p>
              <p>{OTHERS_REJOIN}</p>
            </DialogButton>
          </span>
        )}
      </div>
      <ErrorNotice error={error ?? problem} />
      {activity && <p role="status">{activity}…</p>}
      {line && <JoinLine name={name} line={line} onDone={() => onLine(machine.line_id)} />}
      {!line && !activity && state !== "online" && <p class="muted">{advice(machine)}</p>}
      {machine.link && <Facts machine={machine} link={machine.link} />}
    </section>
  );
}

function advice({ last_seen_at }: JoinedMachine) {
  return last_seen_at
    ? `Last heard from ${moment(last_seen_at)}. If its line no longer runs there, run it again.`
    : "Its line has not been run yet. If that is lost, an administrator can issue a new one.";
}

function JoinLine({ name, line, onDone }: { name: string; line: string; onDone: () => void }) {
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => box.current?.scrollIntoView({ block: "nearest" }), [line]);
  return (
    <div ref={box} class="stack">
      <p>
        Run this on {name}, and leave it running. <strong>It is shown only once</strong>, and also
        rejoins after a restart, so keep it as you would a password.
      </p>
      <Copyable text={line} label={`the line for ${name}`} />
      <div class="row">
        <p class="grow muted">
          Add <code class="nowrap">--memory 4GB</code> to use no more than that, or{" "}
          <code class="nowrap">--tensorflow</code> to run TensorFlow stages there.
        </p>
        <button onClick={onDone}>Hide the line</button>
      </div>
    </div>
  );
}

function Facts(props: { machine: JoinedMachine; link: NonNullable<JoinedMachine["link"]> }) {
  const { machine, link } = props;
  const [all, free] = [machine.memory_bytes ?? 0, machine.free_memory_bytes ?? 0];
  return (
    <>
      <div class="stats">
        <Stat label="Cores" value={String(machine.cores)} note={machine.processor} />
        {machine.state === "online" ? (
          <Stat label="Free memory" value={bytes(free)} note={`of ${bytes(all)} for stages`} />
        ) : (
          <Stat label="Memory" value={bytes(all)} note="for stages" />
        )}
        <Stat
          label="Bandwidth"
          value={`${figure(link.bandwidth_mbps)} Mbit/s`}
          note={`measured ${moment(link.measured_at)}`}
        />
        <Stat label="Latency" value={milliseconds(link.latency_ms)} note="one way" />
      </div>
      <div class="row several-lines">
        <span class="muted">Runs</span>
        {machine.runtimes.map((runtime) => (
          <span class="badge">{runtime}</span>
        ))}
      </div>
    </>
  );
}
