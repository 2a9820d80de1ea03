import { WideTable } from "../components/basics";
import { bytes, figure, milliseconds } from "../format";
import type { CompressedInput, Manifest } from "../types";

/** The rival of a split between a device and a server. */
export function CompressedInputNotice({ rival }: { rival: CompressedInput }) {
  const sent = (size: number, time: number | null) =>
    bytes(size) + (time === null ? "" : ` in ${milliseconds(time)}`);
  return (
    <p class="notice rival">
      <strong>Or send the compressed input:</strong> {sent(rival.input_bytes, rival.input_ms)} a{" "}
      {rival.unit} ({rival.form},{" "}
      {rival.is_measured ? "measured on the samples" : "an estimate, without samples"}), against{" "}
      {sent(rival.split_bytes, rival.split_ms)} at split {rival.split}
      {rival.link_mbps && `, over ${figure(rival.link_mbps)} Mbit/s`}. {rival.verdict}
    </p>
  );
}

export function Transfers({ manifest }: { manifest: Manifest }) {
  const { transfers = [], compressed_input: rival } = manifest;
  if (!rival && !transfers.some(({ coding, link_mbps }) => coding || link_mbps)) return null;
  const unit = rival?.unit ?? (manifest.generation ? "token" : "sample");
  return (
    <section class="card stack" aria-label="Transfers">
      <h2>What crosses the splits, measured for a {unit}</h2>
      <WideTable
        columns={["Split", "Tensor", "Travels", "Plain>", "Coded>", "On the link>"]}
        rows={transfers.flatMap(({ tensors }, index) =>
          tensors.map((tensor) => [
            index + 1,
            tensor.id,
            tensor.coding
              ? `as ${tensor.coding}`
              : `exactly${tensor.reason ? `: ${tensor.reason}` : ""}`,
            ...[tensor.plain_bytes, tensor.coded_bytes, tensor.compressed_bytes].map(bytes),
          ]),
        )}
      />
      {rival && <CompressedInputNotice rival={rival} />}
    </section>
  );
}
