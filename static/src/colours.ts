/** Okabe and Ito's palette, which colour-blind people can tell apart. */
const STAGE_COLOURS = ["#0a84cc", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b5a800"];

export const stageColour = (stage: number) => STAGE_COLOURS[stage % STAGE_COLOURS.length]!;
export const NEUTRAL = "#8a94a3";
export const PIPELINE = "#7a5fd0";
/** For lines that are no stage's. */
export const SERIES = [PIPELINE, "#d1602a", "#1c9a8d", "#d1477f", NEUTRAL, "#a08a00"];
