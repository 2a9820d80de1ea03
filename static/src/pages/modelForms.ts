import type { UploadForm } from "../components/DropZone";

async function isArchitecture(file: File): Promise<boolean> {
  const head = await file.slice(0, 64).text();
  // Skips a byte-order mark, and the zeros of UTF-16.
  return /^[\s\0\ufffd]*\{[\s\0]*"/.test(head);
}

/** Keras gives this ending to weights alone. Any other HDF5 file may be a whole model. */
const isOnlyWeights = (file: File) => file.name.toLowerCase().endsWith(".weights.h5");

/** Each file is a model of its own, except for an architecture or a model beside its weights. */
export async function modelForms(files: File[]): Promise<UploadForm[]> {
  const flags = await Promise.all(files.map(isArchitecture));
  const architectures = files.filter((_, index) => flags[index]);
  const weights = files.filter(isOnlyWeights);
  if (files.length === 1 || architectures.length + weights.length === 0) {
    return files.map((file) => ({ file }));
  }
  if (files.length === 2) {
    const file = architectures[0] ?? files.find((each) => !isOnlyWeights(each)) ?? files[0]!;
    const other = files.find((each) => each !== file)!;
    const isHdf5 = (await other.slice(0, 4).text()).endsWith("HDF");
    if (isHdf5 && !isOnlyWeights(file)) return [{ file, weights: other }];
  }
  throw new Error(
    "Some of these files are only part of a model, and it is not clear which belong together. " +
      "Choose one architecture with its weights at a time, or zip a model's files.",
  );
}
