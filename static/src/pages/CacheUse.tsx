import { useState } from "preact/hooks";

import { api } from "../api";
import { ErrorNotice, TableCard } from "../components/basics";
import { DialogButton } from "../components/Dialog";
import { bytes } from "../format";
import { useLoaded, useRefreshed } from "../hooks";
import type { Account, CacheUse } from "../types";

/** Only administrators may see it. */
export function CacheSection() {
  const { value: account } = useLoaded(() => api<Account>("GET", "account/"));
  return account?.is_administrator ? <Cache /> : null;
}

function Cache() {
  const { value: use, error, reload } = useRefreshed(() => api<CacheUse>("GET", "cache/"));
  const [freed, setFreed] = useState<number>();
  const clear = async () => {
    setFreed((await api<CacheUse>("DELETE", "cache/")).freed_bytes);
    reload();
  };
  return (
    <>
      <h2>Cache</h2>
      <ErrorNotice error={error} />
      {use && (
        <>
          <div class="row several-lines">
            <span class="muted" role="status">
              {freed !== undefined && `Freed ${bytes(freed)}. `}
              {use.limit_bytes
                ? `It holds ${bytes(use.bytes)} of at most ${bytes(use.limit_bytes)}, for all accounts.`
                : "It is off, as STAGECUT_CACHE_GIB is 0."}
            </span>
            <DialogButton verb="Clear" subject="the cache" disabled={!use.bytes} onConfirm={clear}>
              <p>No model or result is lost. The next jobs convert their stages again.</p>
            </DialogButton>
          </div>
          <TableCard
            columns={["Kind", "Entries>", "Size>"]}
            empty="Nothing is kept. Jobs put converted stages here, so that they convert none twice."
            rows={use.kinds
              .filter(({ entries }) => entries)
              .map((kind) => [kind.label, kind.entries, bytes(kind.bytes)])}
          />
        </>
      )}
    </>
  );
}
