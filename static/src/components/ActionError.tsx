import type { useAction } from "../actions";

/** For an action whose error has no form to be corrected in, and would stay for good. */
export function ActionError({ action }: { action: ReturnType<typeof useAction> }) {
  if (!action.error) return null;
  return (
    <div class="notice error row">
      <p class="grow" role="alert">
        {action.error}
      </p>
      <button onClick={action.clearError}>Dismiss</button>
    </div>
  );
}
