/** Names in one field: separated by commas, and in double quotes if they hold one, as in CSV. */

const ITEM = /\s*"((?:[^"]|"")*)"\s*(?=,|$)|[^,]+/g;

export function parseList(text: string): string[] {
  return [...text.matchAll(ITEM)]
    .map(([plain, quoted]) => quoted?.replaceAll('""', '"') ?? plain.trim())
    .filter(Boolean);
}

export function formatList(names: string[]): string {
  const quoted = (name: string) => `"${name.replaceAll('"', '""')}"`;
  return names.map((name) => (/[,"]/.test(name) ? quoted(name) : name)).join(", ");
}
