import { useRef } from "preact/hooks";

import { api, type ApiError } from "../api";

/** What a dialog has shown of a stored thing, which another tab may change while it is open. */
export function useSeen(path: string) {
  const seen = useRef<object>({});
  return {
    note: (shown: object) => void (seen.current = shown),
    /** Is refused once for each change made elsewhere, so that the next press goes through. */
    patch: (changes: object) =>
      api("PATCH", path, { ...changes, expected: seen.current }).catch((failure: ApiError) => {
        seen.current = { ...seen.current, ...failure.data?.now };
        throw failure;
      }),
  };
}
