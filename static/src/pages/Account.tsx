import { useState } from "preact/hooks";

import { api, listAll } from "../api";
import { ErrorNotice, Form, Table, textOf } from "../components/basics";
import { moment } from "../format";
import { useAction, useLoaded } from "../hooks";

interface Token {
  id: number;
  name: string;
  prefix: string;
  secret: string | null;
  created_at: string;
  last_used_at: string | null;
}

export function Account() {
  const { value: tokens, error, reload } = useLoaded(() => listAll<Token>("tokens/"));
  const [fresh, setFresh] = useState<Token>();
  const action = useAction();
  const create = (values: FormData) =>
    action.run(async () => {
      setFresh(await api<Token>("POST", "tokens/", { name: textOf(values, "name") }));
      reload();
    });
  return (
    <div class="stack roomy">
      <h1>API tokens</h1>
      <Form class="row" onSubmit={create}>
        <input
          name="name"
          aria-label="What the token is for"
          placeholder="What it is for"
          required
        />
        <button class="primary">Create a token</button>
      </Form>
      <ErrorNotice error={error ?? action.error} />
      {fresh && (
        <div class="notice stack">
          Copy the token now. It is not shown again.
          <pre>{`curl -H 'Authorization: Bearer ${fresh.secret}' ${location.origin}/api/v1/models/`}</pre>
        </div>
      )}
      <div class="card">
        <Table
          columns={["Name", "Starts with", "Created", "Last used", ""]}
          empty="No tokens yet. A script needs one to use the API."
          rows={(tokens ?? []).map((token) => [
            token.name,
            <code>{token.prefix}</code>,
            moment(token.created_at),
            token.last_used_at ? moment(token.last_used_at) : "Never",
            <button
              class="quiet"
              onClick={() => action.run(() => api("DELETE", `tokens/${token.id}/`).then(reload))}
            >
              Revoke
            </button>,
          ])}
        />
      </div>
    </div>
  );
}
