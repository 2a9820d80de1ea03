/** Which of the chosen files belong to one model, and how they are sent. */

import { api, upload } from "../api";
import type { Parcel } from "../components/DropZone";
import type { Member, Picked } from "../components/folders";
import { PIECE_BYTES, sendInPieces, sizeOf } from "../components/resumable";
import { bytes } from "../format";
import type { Model, Sources } from "../types";

const MOST_FILES_AT_ONCE = 100;
const UNCLEAR =
  "Some of these files are only part of a model, and it is not clear which belong together. " +
  "Choose the files of one model at a time.";

/** Keras gives this ending to weights alone. Any other HDF5 file may be a whole model. */
const isOnlyWeights = ({ path }: Member) => /\.weights\.h5$/i.test(path);
const isWhole = (member: Member) =>
  /\.(onnx|h5|hdf5|keras|tflite|pb|zip)$/i.test(member.path) && !isOnlyWeights(member);
const isPart = ({ path }: Member) => /(\.json|\.safetensors|[._]data|\.weights\.h5)$/i.test(path);
/** A clone's `.git` holds the weights once more. */
const isShown = ({ path }: Member) => !/\/\./.test(path);

/** Skips a byte-order mark, and the zeros of UTF-16. */
const headOf = async ({ file }: Member) =>
  (await file.slice(0, 2048).text()).replaceAll(/[\0\ufffd]/g, "");
const isArchitecture = async (member: Member) => /^\s*\{.*"class_name"/s.test(await headOf(member));
const isHdf5 = async (member: Member) => (await headOf(member)).startsWith("HDF");

/** The files of one model. */
export function parcelOf(route: string, members: Member[], name = nameOf(members)): Parcel<Model> {
  const size = sizeOf(members);
  const fields = { file: members.map(({ file }) => file), paths: members.map(({ path }) => path) };
  const fitsOnePiece = size <= PIECE_BYTES && members.length <= MOST_FILES_AT_ONCE;
  return {
    name,
    size,
    send: (watcher) =>
      fitsOnePiece
        ? upload(route, fields, watcher.onProgress)
        : sendInPieces(route, name, members, watcher),
  };
}

const nameOf = (members: Member[]) => (members.find(isWhole) ?? members[0]!).path;

export const membersIn = (picked: Picked[]) =>
  picked.flatMap(({ members }) => members).filter(isShown);

/** A Keras architecture or model, and the weights that it is to have. */
async function withWeights(members: Member[]): Promise<Parcel<Model> | undefined> {
  if (members.length !== 2) return;
  for (const [model, weights] of [members, members.toReversed()] as [Member, Member][]) {
    const lacksWeights = await isArchitecture(model);
    if (!(await isHdf5(weights)) || isOnlyWeights(model)) continue;
    // These two are also understood as a folder, and can then be resumed.
    if (lacksWeights && isOnlyWeights(weights) && sizeOf(members) > PIECE_BYTES) return;
    if (!lacksWeights && !isOnlyWeights(weights)) continue;
    const fields = { file: model.file, weights: weights.file };
    const send: Parcel<Model>["send"] = (watcher) => upload("models/", fields, watcher.onProgress);
    return { name: model.path, size: sizeOf(members), send };
  }
}

/** Several whole models stay several, each with the files that are named after it. */
function groupsOf(members: Member[]): Member[][] {
  const wholes = members.filter(isWhole);
  if (wholes.length && members.some(isOnlyWeights)) throw new Error(UNCLEAR);
  if (wholes.length < 2 || members.some(({ path }) => path === "config.json")) return [members];
  const ownerOf = (member: Member) =>
    (!isWhole(member) && wholes.find(({ path }) => member.path.startsWith(path))) || member;
  const owners = members.filter((member) => ownerOf(member) === member);
  if (owners.some((owner) => isPart(owner) || owner.path.includes("/"))) throw new Error(UNCLEAR);
  return owners.map((owner) => members.filter((member) => ownerOf(member) === owner));
}

function folderParcel(folder: Picked): Parcel<Model> {
  const members = membersIn([folder]);
  if (!members.length) throw new Error(`The folder “${folder.name}” holds only hidden files.`);
  return parcelOf("models/", members, folder.name);
}

async function parcelsOf(picked: Picked[]): Promise<Parcel<Model>[]> {
  if (picked.every(({ isFolder }) => isFolder)) return picked.map(folderParcel);
  const members = membersIn(picked);
  const pair = await withWeights(members);
  return pair ? [pair] : groupsOf(members).map((group) => parcelOf("models/", group));
}

export async function modelParcels(picked: Picked[]): Promise<Parcel<Model>[]> {
  const parcels = await parcelsOf(picked);
  const { most_bytes: most } = await api<Sources>("GET", "sources/");
  const large = parcels.find(({ size }) => size > most);
  if (!large) return parcels;
  throw new Error(
    `${large.name} has ${bytes(large.size)}, and the limit is ${bytes(most)}. Check that this is ` +
      "the right model, or have STAGECUT_MAX_MODEL_GIB raised.",
  );
}
