/** SVG neither wraps nor clips its text, so labels are measured and shortened to their room. */

const ruler = document.createElement("canvas").getContext("2d")!;

/** These follow drawing.css and graph.css. */
const FONTS = { name: "600 12.5px", detail: "11px" };
type Font = keyof typeof FONTS;

/** A drag draws the same labels again at every step. */
const measured = new Map<string, number>();

export function widthOf(text: string, font: Font): number {
  const key = `${font} ${text}`;
  if (!measured.has(key)) {
    ruler.font = `${FONTS[font]} Inter, system-ui, sans-serif`;
    measured.set(key, ruler.measureText(text).width);
  }
  return measured.get(key)!;
}

/** A name keeps its end, which tells `block1/conv` from `block1/norm`. */
export function fitted(text: string, room: number, font: Font, keep: "start" | "end" = "end") {
  const full = widthOf(text, font);
  if (full <= room) return text;
  for (let length = Math.floor((text.length * room) / full); length > 1; length--) {
    const short = keep === "end" ? `…${text.slice(-length)}` : `${text.slice(0, length)}…`;
    if (widthOf(short, font) <= room) return short;
  }
  return "";
}

/** The first of the texts that fits whole. */
export const firstToFit = (texts: string[], room: number) =>
  texts.find((text) => widthOf(text, "detail") <= room);
