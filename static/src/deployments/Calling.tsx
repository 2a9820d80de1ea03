import { useMemo } from "preact/hooks";

import { useQuery } from "../hooks";
import type { Deployment, Manifest } from "../types";
import { Copyable } from "./Copyable";
import { quoted } from "./shell";
import { replyUrl, snippetsFor } from "./snippets";

/** A deployment's endpoints, and programs that call them. */
export function Calling({ deployment, manifest }: { deployment: Deployment; manifest: Manifest }) {
  const snippets = useMemo(() => snippetsFor(deployment, manifest), [manifest]);
  const [chosen, choose] = useQuery("client");
  const shown = snippets.find(({ title }) => title === chosen) ?? snippets[0]!;
  const isChat = !!manifest.generation?.chat_template;
  return (
    <section class="card stack calling" aria-label="Call it">
      <h2>Call it</h2>
      {deployment.endpoints.chat && (
        <>
          <span class="muted">{isChat ? "Chat" : "Completions"}, as at OpenAI</span>
          <Copyable text={replyUrl(deployment, isChat)} label="the address for text" />
        </>
      )}
      <span class="muted">Tensors, by the Open Inference Protocol</span>
      <Copyable text={deployment.endpoints.tensors} label="the address for tensors" />
      <div class="row several-lines clients" role="group" aria-label="Client">
        {snippets.map(({ title }) => (
          <button aria-pressed={title === shown.title} onClick={() => choose(title)}>
            {title}
          </button>
        ))}
      </div>
      <p class="muted">
        First <code>export TOKEN=…</code>, with an API token from{" "}
        <a href="/account/">your account</a>
        {shown.needs && (
          <>
            , and <code>pip install {quoted(shown.needs)}</code>
          </>
        )}
        .
      </p>
      <Copyable key={shown.title} text={shown.code} label={`the example for ${shown.title}`} />
    </section>
  );
}
