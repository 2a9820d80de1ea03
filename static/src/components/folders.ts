/** A folder is sent as one zip, which the browser packs. */

import { downloadZip } from "client-zip";

type Member = { name: string; input: File };

async function zipped(folder: string, members: Member[]): Promise<File> {
  if (!members.length) throw new Error(`The folder “${folder}” is empty.`);
  return new File([await downloadZip(members).blob()], `${folder}.zip`);
}

/** The files of a folder that was chosen in the file dialog. */
export function zipChosen(files: File[]): Promise<File> {
  const members = files.map((input) => ({ name: input.webkitRelativePath, input }));
  return zipped(members[0]?.name.split("/")[0] ?? "", members);
}

async function membersOf(entry: FileSystemEntry): Promise<Member[]> {
  if (entry.isFile) {
    const input = await new Promise<File>((resolve, reject) =>
      (entry as FileSystemFileEntry).file(resolve, reject),
    );
    return [{ name: entry.fullPath.slice(1), input }];
  }
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const members: Member[][] = [];
  // A reader gives a folder's entries in portions, and last an empty one.
  for (;;) {
    const portion = await new Promise<FileSystemEntry[]>((resolve, reject) =>
      reader.readEntries(resolve, reject),
    );
    if (!portion.length) return members.flat();
    members.push(...(await Promise.all(portion.map(membersOf))));
  }
}

/** The browser forgets what was dropped once the event is over, so it is taken at once. */
export function dropped(transfer: DataTransfer | null): { files: File[]; pack: Pack } {
  const files = [...(transfer?.files ?? [])];
  const items = [...(transfer?.items ?? [])].filter(({ kind }) => kind === "file");
  const entries = items.map((item) => item.webkitGetAsEntry());
  const packOne = async (file: File, index: number) => {
    const entry = entries[index];
    return entry?.isDirectory ? zipped(entry.name, await membersOf(entry)) : file;
  };
  return { files, pack: () => Promise.all(files.map(packOne)) };
}

/** Gives the files to send. */
export type Pack = () => Promise<File[]>;
