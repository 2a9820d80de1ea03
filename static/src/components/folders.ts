/** What was dropped or chosen: files, and folders with all that is in them. */

import { downloadZip } from "client-zip";

export type Member = { path: string; file: File };
export type Picked = { name: string; isFolder: boolean; members: Member[] };

export const pickedFile = (file: File): Picked => ({
  name: file.name,
  isFolder: false,
  members: [{ path: file.name, file }],
});

/** The files of a folder that was chosen in the file dialog. */
export function pickedFolder(files: File[]): Picked {
  const members = files.map((file) => ({ path: file.webkitRelativePath, file }));
  return { name: members[0]?.path.split("/")[0] ?? "", isFolder: true, members };
}

/** A folder becomes one zip, which the browser packs. */
export async function asFile({ name, isFolder, members }: Picked): Promise<File> {
  if (!isFolder) return members[0]!.file;
  const entries = members.map(({ path, file }) => ({ name: path, input: file }));
  return new File([await downloadZip(entries).blob()], `${name}.zip`);
}

async function membersOf(entry: FileSystemEntry): Promise<Member[]> {
  if (entry.isFile) {
    const file = await new Promise<File>((resolve, reject) =>
      (entry as FileSystemFileEntry).file(resolve, reject),
    );
    return [{ path: entry.fullPath.slice(1), file }];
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
export function dropped(transfer: DataTransfer | null) {
  const files = [...(transfer?.files ?? [])];
  const items = [...(transfer?.items ?? [])].filter(({ kind }) => kind === "file");
  const entries = items.map((item) => item.webkitGetAsEntry());
  const open = async (file: File, index: number): Promise<Picked> => {
    const entry = entries[index];
    if (!entry?.isDirectory) return pickedFile(file);
    const members = await membersOf(entry);
    if (!members.length) throw new Error(`The folder “${entry.name}” is empty.`);
    return { name: entry.name, isFolder: true, members };
  };
  return { files, list: () => Promise.all(files.map(open)) };
}
