import { NEUTRAL, stageColour } from "../colours";
import { Chart, titled } from "../components/Chart";
import { chartText, milliseconds, percent, samplesOf, shorten } from "../format";
import type { Profiles, RuntimeProfile } from "../types";

type Measured = Omit<RuntimeProfile, "forward_ms" | "backward_ms">;

const nameOf = ({ target, machine }: Measured) => (machine ? `${target} at ${machine}` : target);

function methodOf({ method }: Measured, basis: string) {
  if (method === "whole")
    return "far behind the fastest, so timed only whole and shared out by FLOPs and bytes";
  return method === "operators" ? "measured by the runtime's own operator timers" : basis;
}

function originOf({ machine, processor, segments, timed_segments }: Measured) {
  const part = timed_segments ? `, in ${timed_segments} of the model's ${segments} segments` : "";
  return processor ? `. Timed on ${machine ?? "the worker"} (${processor})${part}` : "";
}

/** On the fastest target whose nodes were timed. */
function slowestNode({ targets, nodes }: Profiles): string {
  const [target] = targets
    .filter(({ failure, method }) => !failure && method !== "whole")
    .sort((a, b) => a.total_ms - b.total_ms);
  const times = target?.forward_ms.map((time, index) => time + (target.backward_ms?.[index] ?? 0));
  const sum = times?.reduce((a, b) => a + b, 0);
  if (!target || !times || !sum) return "";
  const most = times.reduce((a, b) => Math.max(a, b));
  const node = nodes[times.indexOf(most)]!;
  return `On ${nameOf(target)}, the slowest node is ${node}, with ${percent(most / sum)} of the time.`;
}

export function ProfileResult({ profile }: { profile: Profiles }) {
  const able = profile.targets.filter((target) => !target.failure);
  const disturbance = able.find((target) => target.disturbance)?.disturbance;
  const hovertext = profile.nodes.map((node) => chartText(shorten(node, 60)));
  const bars = (name: string, y: number[], color: string) => ({
    type: "bar",
    name,
    y,
    hovertext,
    marker: { color },
  });
  return (
    <div class="stack">
      <p class="headline">
        A batch of {profile.batch_size} takes{" "}
        {able.map((each) => `${milliseconds(each.total_ms)} on ${nameOf(each)}`).join(", ") ||
          "no known time"}
        , on one core.{" "}
        <span class="muted reasons">{slowestNode(profile)} Estimates now use these times.</span>
      </p>
      {disturbance && (
        <p class="notice warning" role="alert">
          These times cannot be trusted. {disturbance}, and measure again.
        </p>
      )}
      {able.map(({ forward_ms, backward_ms, ...target }, index) => (
        <Chart
          title={`Time of each node on ${nameOf(target)}`}
          note={`${methodOf(target, profile.basis)}, on ${samplesOf(profile)}${originOf(target)}`}
          height={220}
          data={[
            bars("Forward", forward_ms, stageColour(index)),
            ...(backward_ms ? [bars("Backward", backward_ms, NEUTRAL)] : []),
          ]}
          x={
            profile.nodes.length > 40
              ? titled("Node, in order; point at a bar for its name")
              : {
                  tickvals: [...profile.nodes.keys()],
                  ticktext: profile.nodes.map((node) => chartText(shorten(node, 16))),
                }
          }
          y={titled("Milliseconds")}
          layout={{ barmode: "stack" }}
        />
      ))}
    </div>
  );
}
