import { useEffect, useRef, useState } from "preact/hooks";

import { useAction } from "../actions";
import { api, listAll } from "../api";
import { ErrorNotice } from "../components/basics";
import { Field } from "../components/fields";
import { Form, textOf } from "../components/Form";
import { useLoaded } from "../hooks";
import type { InvitedMachine, JoinedMachine, Listening } from "../types";
import { ListeningCard } from "./ListeningCard";
import { MachineCard } from "./MachineCard";

const PAUSE_MS = 1500;

async function load() {
  const [listening, machines] = await Promise.all([
    api<Listening>("GET", "machines/listening/"),
    listAll<JoinedMachine>("machines/"),
  ]);
  return { listening, machines };
}

export function MachinesPage() {
  const { value, error, reload } = useLoaded(load);
  const [lines, setLines] = useState<Record<string, string | undefined>>({});
  const [round, setRound] = useState(0);
  // Counted from the last answer, so a slow server is not asked again before it has replied.
  useEffect(() => {
    const again = () => (reload(), error && setRound(round + 1));
    const timer = setTimeout(again, error ? 3 * PAUSE_MS : PAUSE_MS);
    return () => clearTimeout(timer);
  }, [value, error, round]);
  // By `line_id`, so that a line disappears once another tab has replaced it.
  const setLine = (id: string, line?: string) => {
    setLines((shown) => ({ ...shown, [id]: line }));
    reload();
  };
  return (
    <div class="stack roomy machines">
      <h1>Machines</h1>
      <p class="muted">
        Computers that have joined, and what they measured of themselves. Name one in a{" "}
        <a href="/targets/">target</a> or give several to auto-split. Profiles, benchmarks and
        deployments then run there.
      </p>
      <ErrorNotice error={error} />
      {value && <ListeningCard listening={value.listening} onChange={reload} />}
      {value?.listening.may_manage && value.listening.address && <NewMachine onAdded={setLine} />}
      {value?.machines.length === 0 && <p class="card empty">{nothingYet(value.listening)}</p>}
      {value?.machines.map((machine) => (
        <MachineCard
          key={machine.id}
          machine={machine}
          mayManage={value.listening.may_manage}
          line={lines[machine.line_id]}
          onLine={setLine}
          onChange={reload}
        />
      ))}
    </div>
  );
}

function nothingYet({ may_manage, address }: Listening) {
  if (!may_manage) return "No machines yet. An administrator can add them here.";
  return address
    ? "No machines yet. Add one, and you get a line to run there. It needs only Linux and Python."
    : "No machines yet. Choose an address above, and then add the first.";
}

function NewMachine({ onAdded }: { onAdded: (id: string, line: string) => void }) {
  const { run, error, busy } = useAction();
  const submit = useRef<HTMLButtonElement>(null);
  const add = (values: FormData) =>
    run(async () => {
      const added = await api<InvitedMachine>("POST", "machines/", {
        name: textOf(values, "name"),
      });
      submit.current?.form?.reset();
      onAdded(added.line_id, added.join);
    });
  return (
    <div class="card stack">
      <Form class="asking" busy={busy} onSubmit={add}>
        <Field name="name" label="Name of a new machine" placeholder="attic-pi" required />
        <button ref={submit} class="primary">
          Add the machine
        </button>
      </Form>
      <ErrorNotice error={error} />
    </div>
  );
}
