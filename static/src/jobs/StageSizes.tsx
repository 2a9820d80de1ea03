import { stageColour } from "../colours";
import { StageName } from "../components/basics";
import { bytes } from "../format";
import type { Manifest } from "../types";

/** How a partition divides the model's bytes, and what crosses its cuts. */
export function StageSizes({ manifest: { stages, crossings } }: { manifest: Manifest }) {
  if (stages.length < 2) return null;
  return (
    <figure class="card stack stage-sizes">
      <div class="parts" aria-hidden="true">
        {stages.map((stage, index) => (
          <span style={{ flexGrow: stage.bytes, background: stageColour(index) }} />
        ))}
      </div>
      <figcaption class="setup-facts">
        {stages.map((stage, index) => {
          const crossing = crossings?.[index];
          return (
            <span>
              <StageName index={index} /> is <strong>{bytes(stage.bytes)}</strong> on disk
              {crossing && (
                <span title={crossing.contents}>
                  , and sends <strong>{bytes(crossing.bytes)}</strong> a {crossing.unit}
                </span>
              )}
              .{" "}
            </span>
          );
        })}
      </figcaption>
    </figure>
  );
}
