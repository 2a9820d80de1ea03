import { PREFIX } from "../api";
import { bytes } from "../format";
import type { Model } from "../types";

/** The server hands out no file of its own folders. */
const isDownloadable = (model: Model) => model.state === "ready" && !model.server_path;

export function DownloadModel({ model, text = "Download" }: { model: Model; text?: string }) {
  if (!isDownloadable(model)) return null;
  return (
    <a
      class="button quiet"
      href={`${PREFIX}models/${model.id}/download/`}
      download
      title={`${model.name}, ${bytes(model.size)}`}
    >
      {text}
    </a>
  );
}
