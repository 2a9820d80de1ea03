import { api } from "../api";
import { useLoaded } from "../hooks";
import type { Model, OfferedModel } from "../types";

export const loadOffered = () => api<OfferedModel[]>("GET", "zoo/trained/");

export const repoOf = ({ model }: OfferedModel) => /^hf:(.*)/.exec(model)?.[1];

export const pictureFile = (url: string) => url.split("/").at(-2)!;
export const pictureName = (url: string) => pictureFile(url).split(".")[0]!.replaceAll("-", " ");

/** What the zoo says of a model, if that is one of its trained ones. */
export function useOffered({ hub, zoo, untrained }: Model): OfferedModel | undefined {
  const name = (hub ? `hf:${hub.split(/[@:]/)[0]}` : `zoo:${zoo}`).toLowerCase();
  const { value } = useLoaded(async () => (hub || (zoo && !untrained) ? loadOffered() : []));
  return value?.find(({ model }) => model.toLowerCase() === name);
}
