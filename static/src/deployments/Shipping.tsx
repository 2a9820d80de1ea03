import { useState } from "preact/hooks";

import { api } from "../api";
import { ErrorNotice, StageName } from "../components/basics";
import { Field } from "../components/fields";
import { Form, textOf } from "../components/Form";
import { bytes } from "../format";
import { useLoaded } from "../hooks";
import { pageUser } from "../session";
import type { MachineDownload, MachineDownloads } from "../types";
import { Copyable } from "./Copyable";
import { quoted } from "./shell";

/** By the fields' names. An address goes by its machine's number. */
type Typed = Record<string, string>;

/** As the API's commands have it, since the token is never sent there. */
const TOKEN_WORDS = '--token "$STAGECUT_SERVE_TOKEN"';
const BAD_TOKEN = "A token may hold only ASCII letters, digits and punctuation, with no spaces.";

const newToken = () =>
  [...crypto.getRandomValues(new Uint8Array(16))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");

/** Commands are copied one at a time, so a reload in between must not change them. */
function useTyped(job: number) {
  const name = `shipping-1:${pageUser.id}:${job}`;
  const keep = (typed: Typed) => (sessionStorage.setItem(name, JSON.stringify(typed)), typed);
  const [typed, setTyped] = useState(
    () => (JSON.parse(sessionStorage.getItem(name)!) as Typed) ?? keep({ token: newToken() }),
  );
  const read = (values: FormData) =>
    setTyped(keep(Object.fromEntries([...values.keys()].map((key) => [key, textOf(values, key)]))));
  return [typed, read] as const;
}

/** A download for each machine, and what to type there. */
export function Shipping({ job }: { job: number }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details class="card shipping" onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <strong>Run it on several computers</strong>{" "}
        <span class="muted">A download for each, with the commands to type</span>
      </summary>
      {isOpen && <Machines job={job} />}
    </details>
  );
}

function Machines({ job }: { job: number }) {
  const [typed, read] = useTyped(job);
  const [first] = useState(typed);
  const { token = "", port = "", ...addresses } = typed;
  const query = new URLSearchParams([
    ["port", port],
    ...Object.values(addresses).map((address) => ["address", address]),
  ]).toString();
  const path = `jobs/${job}/downloads/`;
  // Apart, so that a wrong address still has its field.
  const listed = useLoaded(() => api<MachineDownloads>("GET", path));
  const filled = useLoaded(() => api<MachineDownloads>("GET", `${path}?${query}`), [query]);
  const machines = listed.value?.machines;
  if (!machines) return <ErrorNotice error={listed.error} />;
  const error = /^[!-~]+$/.test(token) ? filled.error : BAD_TOKEN;
  const tokenWords = `--token${token.startsWith("-") ? "=" : " "}${quoted(token)}`;
  const commandsOf = (index: number) =>
    (error ? [] : (filled.value?.machines[index]?.commands ?? [])).map((line) =>
      line.replace(TOKEN_WORDS, () => tokenWords),
    );
  const shown = machines.map((machine, index) => (
    <Machine key={index} machine={machine} index={index} commands={commandsOf(index)} />
  ));
  if (machines.length === 1)
    return (
      <div class="stack">
        <p class="muted">All stages run on one machine. For more, give them other targets.</p>
        {shown}
      </div>
    );
  return (
    <div class="stack">
      <Form class="network" onSubmit={() => {}} onInput={read}>
        {machines.slice(1).map((_, index) => (
          <Field
            name={`${index + 2}`}
            label={`Address of machine ${index + 2}`}
            value={first[index + 2]}
            placeholder="Its name or IP address"
          />
        ))}
        <Field name="port" label="Ports after" value={first.port} placeholder="8100" />
        <Field name="token" label="Token" value={first.token} autoComplete="off" />
      </Form>
      <ErrorNotice error={error} />
      {[...shown.slice(1), shown[0]]}
      <p class="muted">
        The token and the tensors travel unencrypted. For TLS, add{" "}
        <code>--certificate cert.pem --key key.pem</code> to each server. On machine 1, write{" "}
        <code>https://</code>, and add <code>--ca cert.pem</code> if you signed it yourself.
      </p>
    </div>
  );
}

function Machine(props: { machine: MachineDownload; index: number; commands: string[] }) {
  const { machine, index, commands } = props;
  const title = `Machine ${index + 1}`;
  const duty = !index
    ? "Unpack it, and run this last. It calls any others."
    : machine.stages.length > 1
      ? "Unpack it, and leave each server running in a terminal of its own."
      : "Unpack it, and leave the server running.";
  return (
    <section class="stack machine" aria-label={title}>
      <div class="row several-lines">
        <h2>
          {title}
          {machine.machine && `: ${machine.machine}`}
        </h2>
        {machine.stages.map((number) => (
          <StageName index={number - 1} />
        ))}
        <span class="spacer" />
        <a class="button" href={machine.url}>
          Download for machine {index + 1} ({bytes(machine.size)})
        </a>
      </div>
      <p class="muted">
        {duty} It needs Python 3.11 or newer, and installs{" "}
        {machine.packages.map((name) => name.replace(/[<>=].*/, "")).join(", ")}.
      </p>
      {commands.map((line, step) => (
        <Copyable text={line} label={`command ${step + 1} of machine ${index + 1}`} />
      ))}
    </section>
  );
}
