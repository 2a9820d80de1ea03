/** What a story's start did, and whether its split is worth having. */

import { api } from "../api";
import { figure, milliseconds } from "../format";
import { useLoaded, useQuery } from "../hooks";
import type { Estimate, Job, Model } from "../types";
import { useOffered } from "./offered";

/** As a job keeps it, with its machine's settings beside these. */
interface StoredTarget {
  name: string;
  target: string;
}

const fits = ({ stages }: Estimate) => stages.every((stage) => stage.fits);

/** Against the whole model on each of the machines. All are estimated now, and so alike. */
async function verdictOf(searchId: number): Promise<string> {
  const search = await api<Job>("GET", `jobs/${searchId}/`);
  if (search.kind !== "autosplit" || !search.result) return "";
  const estimate = (plan: object) =>
    api<Estimate>("POST", `models/${search.model}/estimate/`, plan);
  const alone = async ({ target, ...custom }: StoredTarget) => ({
    ...(await estimate({ cuts: [], targets: [{ target, custom }] })),
    where: `on “${custom.name}” alone`,
  });
  const [split, ...wholes] = await Promise.all([
    estimate({ stages: search.result.stages }),
    ...(search.params.targets as StoredTarget[]).map(alone),
  ]);
  if (split.stages.length === 1) return "Not splitting is best here.";
  const [whole] = wholes.filter(fits).sort((a, b) => b.throughput! - a.throughput!);
  if (!whole) return "The whole model fits on neither in full precision.";
  const [rate, wholeRate] = [split, whole].map(({ throughput }) => figure(throughput!));
  if (whole.throughput! >= split.throughput!)
    return `Not splitting is faster here: an estimated ${wholeRate} samples/s ${whole.where}, against ${rate}.`;
  const gain = `It does an estimated ${rate} samples/s, against ${wholeRate} ${whole.where}.`;
  if (split.latency_ms! <= whole.latency_ms!) return gain;
  const [time, wholeTime] = [split, whole].map(({ latency_ms }) => milliseconds(latency_ms!));
  return `${gain} For one sample, not splitting is faster: ${wholeTime} against ${time}.`;
}

export function StoryNotice({ model }: { model: Model }) {
  const [name, setName] = useQuery("story");
  const [search, setSearch] = useQuery("search");
  const story = useOffered(model)?.stories.find((each) => each.name === name);
  const { value: verdict, error } = useLoaded(async () => (name ? verdictOf(Number(search)) : ""));
  if (!story) return null;
  return (
    <p class="notice row story" role="status">
      <span class="grow">
        Stagecut found this plan for {story.machines}. Both are described, not real.{" "}
        <strong>{verdict ?? (error && "It could not be compared with not splitting.")}</strong>{" "}
        Next, press a sample beside “Try it”.
      </span>
      <button onClick={() => (setName(""), setSearch(""))}>Dismiss</button>
    </p>
  );
}
