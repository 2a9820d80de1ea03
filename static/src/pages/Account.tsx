import { useEffect, useRef, useState } from "preact/hooks";

import { useAction } from "../actions";
import { api, type ApiError, listAll } from "../api";
import { ErrorNotice, Stat, TableCard } from "../components/basics";
import { DialogButton } from "../components/Dialog";
import { Choice, Field } from "../components/fields";
import { Form, textOf } from "../components/Form";
import { bytes, moment } from "../format";
import { useQuery, useRefreshed } from "../hooks";
import { LABELS } from "../labels";
import type { Account as Limits, Token } from "../types";

const LIFETIMES = {
  "": "Never",
  "1 day": "In a day",
  "30 days": "In 30 days",
  "365 days": "In a year",
};

function tokenFields(values: FormData) {
  const days = parseInt(textOf(values, "lifetime"));
  return {
    name: textOf(values, "name") || "unnamed",
    read_only: textOf(values, "access") === "read",
    expires_at: days ? new Date(Date.now() + days * 86_400_000).toISOString() : null,
  };
}

export function Account() {
  const { value: account } = useRefreshed(() => api<Limits>("GET", "account/"));
  const [changed] = useQuery("changed");
  const { value: tokens, error, reload } = useRefreshed(() => listAll<Token>("tokens/"));
  const [fresh, setFresh] = useState<Token>();
  const submit = useRef<HTMLButtonElement>(null);
  const action = useAction();
  const create = (values: FormData) =>
    action.run(async () => {
      setFresh(await api<Token>("POST", "tokens/", tokenFields(values)));
      submit.current?.form?.reset();
      reload();
    });
  const revoke = async ({ id }: Token) => {
    await api("DELETE", `tokens/${id}/`).catch((failure: ApiError) => {
      // Another tab has revoked it already.
      if (failure.code !== "not_found") throw failure;
    });
    if (id === fresh?.id) setFresh(undefined);
    reload();
  };
  useEffect(() => {
    if (fresh && !tokens?.some(({ id }) => id === fresh.id)) setFresh(undefined);
  }, [tokens]);
  return (
    <div class="stack roomy">
      <div class="row">
        <h1 class="grow">Account</h1>
        <a class="button" href="/accounts/password/">
          Change the password
        </a>
      </div>
      {changed && <p class="notice">Your password is changed.</p>}
      {account && (
        <div class="card stats">
          <Stat label="Signed in as" value={account.username} />
          <Stat
            label="Files"
            value={bytes(account.storage_used)}
            note={`of ${bytes(account.storage_limit)}`}
          />
          <Stat label="Jobs that may wait" value={String(account.queue_limit)} />
        </div>
      )}
      <h2>API tokens</h2>
      <Form class="card form-grid" busy={action.busy} onSubmit={create}>
        <Field name="name" label="What the token is for" placeholder="nightly benchmarks" />
        <Choice
          name="access"
          label="It can"
          options={{ write: "Read and write", read: "Only read" }}
        />
        <Choice name="lifetime" label={LABELS.expires_at} options={LIFETIMES} />
        <button ref={submit} class="primary">
          Create a token
        </button>
      </Form>
      <ErrorNotice error={error ?? action.error} />
      {fresh && (
        <div class="notice stack">
          Copy the token now. It is not shown again.
          <pre>{`curl -H 'Authorization: Bearer ${fresh.secret}' ${location.origin}/api/v1/models/`}</pre>
        </div>
      )}
      <TableCard
        columns={["Name", "Starts with", "Can", "Expires", "Last used", ""]}
        ids={tokens?.map(({ id }) => id)}
        empty="No tokens yet. A script needs one to use the API."
        rows={(tokens ?? []).map((token) => [
          token.name,
          <code>{token.prefix}</code>,
          token.read_only ? "read" : "read and write",
          token.expires_at ? moment(token.expires_at) : "Never",
          token.last_used_at ? moment(token.last_used_at) : "Never",
          <DialogButton verb="Revoke" subject={token.name} onConfirm={() => revoke(token)}>
            <p>
              Scripts that use the token <code>{token.prefix}…</code> lose their access. This cannot
              be undone.
            </p>
          </DialogButton>,
        ])}
      />
    </div>
  );
}
