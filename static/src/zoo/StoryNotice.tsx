/** What a story's start did, and whether its split is worth having. */

import { useMemo } from "preact/hooks";

import { api } from "../api";
import { figure, milliseconds } from "../format";
import { useLoaded, useQuery } from "../hooks";
import type { StoredTarget } from "../jobs/setupText";
import { type Draft, fromStages, isSamePlan } from "../studio/draft";
import type { Estimate, Graph, Job, Model, Stage } from "../types";
import { useOffered } from "./offered";

const fits = ({ stages }: Estimate) => stages.every((stage) => stage.fits);

/** Against the whole model on each of the machines. All are estimated now, and so alike. */
async function verdictOf(search: Job): Promise<string> {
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

export function StoryNotice({ model, graph, plan }: { model: Model; graph: Graph; plan: Draft }) {
  const [name, setName] = useQuery("story");
  const [searchId, setSearchId] = useQuery("search");
  const story = useOffered(model)?.stories.find((each) => each.name === name);
  const { value, error } = useLoaded(async () => {
    if (!name) return undefined;
    const search = await api<Job>("GET", `jobs/${Number(searchId)}/`);
    const stages = search.kind === "autosplit" && (search.result?.stages as Stage[] | undefined);
    return { found: stages && fromStages(graph, stages), verdict: await verdictOf(search) };
  });
  const isEdited = useMemo(() => !!value?.found && !isSamePlan(plan, value.found), [plan, value]);
  if (!story || model.read_only) return null;
  const verdict = value?.verdict ?? (error && "It could not be compared with not splitting.");
  return (
    <p class="notice row story" role="status">
      <span class="grow">
        {isEdited ? "You have changed the plan that Stagecut found" : "Stagecut found this plan"}{" "}
        for {story.machines}. Both are described, not real.{" "}
        <strong>{isEdited ? "“All cuts” compares yours with not splitting." : verdict}</strong>{" "}
        Next, press a sample beside “Try it”.
      </span>
      <button onClick={() => (setName(""), setSearchId(""))}>Dismiss</button>
    </p>
  );
}
