/** `node static/generate.js SCHEMA FOLDER` writes types.ts and options.ts from the OpenAPI schema. */

import { readFileSync, writeFileSync } from "node:fs";

import openapiTS, { astToString } from "openapi-typescript";

const HEADER = "// Generated from the API's schema by `make bundle`. Do not edit.";
const [schemaFile, folder] = process.argv.slice(2);
const document = JSON.parse(readFileSync(schemaFile, "utf8"));
const { schemas } = document.components;

const resolved = (schema) => (schema.$ref ? schemas[schema.$ref.split("/").at(-1)] : schema);
const constant = (name, value) => `export const ${name} = ${JSON.stringify(value)} as const;`;
const write = (name, lines) =>
  writeFileSync(`${folder}/${name}`, [HEADER, ...lines, ""].join("\n"));

/** One line for each type that the server sends, under its own name. */
async function types() {
  const nodes = await openapiTS(
    { ...document, paths: {} },
    { defaultNonNullable: false, emptyObjectsUnknown: true },
  );
  const components = nodes.find((node) => node.name?.text === "components");
  const { members } = components.members.find(({ name }) => name.text === "schemas").type;
  const answers = members.filter(({ name }) => !name.text.endsWith("Request"));
  return answers.map(({ name, type }) => {
    const text = astToString(type, { formatOptions: { removeComments: true } })
      .replaceAll(/components\["schemas"\]\["(\w+)"\]/g, "$1")
      .replaceAll(/\breadonly /g, "")
      .replaceAll(/\s+/g, " ");
    return `export type ${name.text} = ${text.trim()};`;
  });
}

/** What a form needs to know of an option. */
function formOption(schema) {
  const variants = (schema.anyOf ?? [schema]).map(resolved);
  const isList = variants.some(({ type }) => type === "array");
  const isPlain = ["boolean", "number", "string"].includes(typeof schema.default);
  return {
    label: schema.title,
    type: isList ? "list" : variants[0].type?.replace("integer", "number"),
    default: isPlain ? schema.default : undefined,
    choices: variants[0].enum,
    min: variants[0].minimum,
    max: variants[0].maximum,
  };
}

function options() {
  const kinds = schemas.Job.oneOf.map(({ title, properties }) => {
    const params = Object.entries(resolved(properties.params).properties ?? {});
    const byName = Object.fromEntries(params.map(([name, schema]) => [name, formOption(schema)]));
    return `  ${title}: ${JSON.stringify(byName)},`;
  });
  const formats = document["x-formats"];
  return [
    "type Traits = { trains: boolean; sliceable: string[]; channels_first: boolean };",
    ...["export const OPTIONS = {", ...kinds, "} as const;"],
    `export const FORMATS: Record<string, Traits | undefined> = ${JSON.stringify(formats)};`,
    constant("JOB_STATES", schemas.JobState.enum),
    constant("ESTIMATE_BATCH", formOption(schemas.EstimateRequestRequest.properties.batch_size)),
  ];
}

write("types.ts", await types());
write("options.ts", options());
