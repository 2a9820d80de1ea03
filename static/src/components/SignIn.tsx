import { useLayoutEffect, useRef } from "preact/hooks";

import { useAction } from "../actions";
import { type ApiError, reach } from "../api";
import { csrfToken, pageUser } from "../session";
import { ErrorNotice } from "./basics";
import { Field } from "./fields";
import { Form } from "./Form";

const SIGN_IN = "/accounts/login/";

/** Through the sign-in page's own form, so that its checks and its limit on attempts apply. */
async function signIn(values: FormData) {
  // This sets the CSRF cookie, if that went with the session.
  await reach(SIGN_IN);
  const answer = await reach(SIGN_IN, {
    method: "POST",
    headers: { "X-CSRFToken": csrfToken() },
    body: values,
    redirect: "manual",
  });
  if (answer.type === "opaqueredirect") return;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const refusal = page.querySelector("[role=alert]")?.textContent;
  throw new Error(refusal ?? `The server answered ${answer.status}. Try again.`);
}

/** Covers a page whose session has ended. The page stays as it is underneath, with its edits. */
export function SignIn({ cause, onDone }: { cause: ApiError; onDone: () => Promise<void> }) {
  const ref = useRef<HTMLDialogElement>(null);
  const { run, error, busy } = useAction();
  const show = () => ref.current?.showModal();
  useLayoutEffect(() => {
    const dialog = ref.current!;
    show();
    // Closing it gives the focus back to where it was.
    return () => dialog.close();
  }, []);
  const otherUser = cause.code === "other_user";
  const title = otherUser ? "Another user has signed in" : "You are signed out";
  return (
    <dialog
      ref={ref}
      class="card sign-in"
      aria-label={title}
      onCancel={(event) => event.preventDefault()}
      onClose={show}
      // The page's shortcuts must not act on what is covered.
      onKeyDown={(event) => event.stopPropagation()}
    >
      <Form class="stack" onSubmit={(values) => run(() => signIn(values).then(onDone))}>
        <h2>{title}</h2>
        {otherUser && <p>{cause.message}</p>}
        <p>Sign in as {pageUser.name} to continue where you were. Unsaved changes are kept.</p>
        <Field
          name="username"
          label="Username"
          autocomplete="username"
          value={pageUser.name}
          required
        />
        <Field
          name="password"
          label="Password"
          type="password"
          autocomplete="current-password"
          required
          autofocus
        />
        <ErrorNotice error={error} />
        <div class="row">
          <a class="grow" href="/">
            {otherUser ? "Leave this page, and continue as them" : "Leave this page"}
          </a>
          <button class="primary" disabled={busy}>
            Sign in
          </button>
        </div>
      </Form>
    </dialog>
  );
}
