import { useRef } from "preact/hooks";

function inWords(value: unknown): string {
  const text = [value].flat().join(", ");
  return text ? `“${text}”` : "empty";
}

/** What a dialog has shown of a stored thing, which another tab may change while it is open. */
export function useSeen() {
  const seen = useRef<Record<string, unknown>>({});
  return {
    note<T extends object>(stored: T): T {
      seen.current = { ...stored } as Record<string, unknown>;
      return stored;
    },
    /** Throws once for each change, so that the next press goes through. */
    requireSame(stored: object, names: string[]) {
      const changes = Object.entries(stored)
        .filter(([name]) => names.includes(name))
        .filter(([name, value]) => inWords(value) !== inWords(seen.current[name]))
        .map(([name, value]) => `${name.replaceAll("_", " ")} is now ${inWords(value)}`);
      this.note(stored);
      if (changes.length > 0)
        throw new Error(
          `This was changed elsewhere: ${changes.join(", ")}. Confirm again to apply your edits ` +
            "on top of that.",
        );
    },
  };
}
