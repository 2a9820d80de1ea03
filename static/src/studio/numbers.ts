export const clamp = (value: number, least: number, most: number) =>
  Math.max(least, Math.min(most, value));

/** Of rising `marks`, the index of the last that is at most `value`, or else 0. */
export function lastAtMost(marks: number[], value: number): number {
  let [low, high] = [0, marks.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (marks[middle]! <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** The first of the items that costs least. */
export function cheapest<T>(items: T[], cost: (item: T) => number): T | undefined {
  let [best, least]: [T | undefined, number] = [undefined, Infinity];
  for (const item of items) {
    const own = cost(item);
    if (own < least) [best, least] = [item, own];
  }
  return best;
}
