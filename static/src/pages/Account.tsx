import { useCallback, useEffect, useRef, useState } from "preact/hooks";

import { useAction } from "../actions";
import { api, type ApiError, listAll } from "../api";
import { ErrorNotice, Stat, TableCard } from "../components/basics";
import { DialogButton } from "../components/Dialog";
import { Choice, Field } from "../components/fields";
import { Form, textOf } from "../components/Form";
import { Copyable } from "../deployments/Copyable";
import { bytes, moment } from "../format";
import { usePolling, useQuery, useRefreshed } from "../hooks";
import { LABELS } from "../labels";
import type { Account as Limits, Token } from "../types";

const LIFETIMES = {
  "": "Never",
  "1 day": "In a day",
  "30 days": "In 30 days",
  "365 days": "In a year",
};

/** How long before a token expires the list keeps itself up to date. */
const WATCHED_MS = 3_600_000;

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
    const works = tokens?.some(({ id, expired }) => id === fresh?.id && !expired);
    // A newer token may have been made since this list was drawn.
    if (!works) setFresh((now) => (now === fresh ? undefined : now));
  }, [tokens]);
  // A secret goes once it is of no use, even if it was revoked in another window.
  const isDue = ({ expired, expires_at }: Token) =>
    !expired && !!expires_at && Date.parse(expires_at) - Date.now() < WATCHED_MS;
  const refresh = useCallback(() => void (document.querySelector("dialog[open]") || reload()), []);
  usePolling(refresh, !!fresh || !!tokens?.some(isDue));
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
          <Stat label="Deployments at once" value={String(account.deployment_limit)} />
        </div>
      )}
      <h2>API tokens</h2>
      <Form class="card form-grid" busy={action.busy} onSubmit={create} onInput={action.clearError}>
        <Field
          name="name"
          label="What the token is for"
          placeholder="nightly benchmarks"
          maxLength={100}
        />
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
          <div class="row">
            <span class="grow">Copy the token “{fresh.name}” now. It is not shown again.</span>
            <button onClick={() => setFresh(undefined)}>Hide it</button>
          </div>
          <Copyable text={fresh.secret!} label="the token" />
          <code class="muted">{`curl -H "Authorization: Bearer $TOKEN" ${location.origin}/api/v1/models/`}</code>
        </div>
      )}
      <TableCard
        columns={["Name", "Starts with", "Can", "Expires", "Last used", ""]}
        ids={tokens?.map(({ id }) => id)}
        empty={tokens && "No tokens yet. A script needs one to use the API."}
        rows={(tokens ?? []).map((token) => [
          token.name,
          <code>{token.prefix}</code>,
          token.expired ? (
            <span class="badge failed">Expired</span>
          ) : token.read_only ? (
            "read"
          ) : (
            "read and write"
          ),
          token.expires_at ? moment(token.expires_at) : "Never",
          token.last_used_at ? moment(token.last_used_at) : "Never",
          <DialogButton
            verb={token.expired ? "Remove" : "Revoke"}
            subject={token.name}
            onConfirm={() => revoke(token)}
          >
            <p>
              {token.expired
                ? "It has expired, so no script can use it. This takes it off the list."
                : `Scripts that use the token ${token.prefix}… lose their access. This cannot be undone.`}
            </p>
          </DialogButton>,
        ])}
      />
    </div>
  );
}
