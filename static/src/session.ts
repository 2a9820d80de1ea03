/** A page belongs to the user who opened it, while the cookies belong to whoever signed in last. */

const meta = document.querySelector<HTMLMetaElement>("meta[name=user]");
export const pageUser = { id: meta?.content ?? "", name: meta?.dataset.name ?? "" };

export function csrfToken(): string {
  return /(?:^|; )stagecut_csrf=([^;]*)/.exec(document.cookie)?.[1] ?? "";
}

/**
 * Signing in replaces the CSRF token, so the server's forms take it from the cookie as they are
 * sent. They also say whose page they are on, and the server refuses them for anyone else.
 */
export function keepFormsCurrent() {
  const refresh = ({ formData }: FormDataEvent) => {
    if (!formData.has("csrfmiddlewaretoken") || !csrfToken()) return;
    formData.set("csrfmiddlewaretoken", csrfToken());
    formData.set("page_user", pageUser.id);
  };
  document.addEventListener("formdata", refresh as EventListener, { capture: true });
}
