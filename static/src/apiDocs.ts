/** The API's page: Swagger UI, which its template loads, on the schema. */

import { identity } from "./api";

type Props = Record<string, unknown>;
type Call = { headers: Record<string, string> };

interface System {
  React: { createElement: (component: unknown, props: Props) => unknown };
}

interface BodyProps extends Props {
  contentType?: string;
  fn: { getSchemaObjectType: (schema: unknown) => string };
}

declare const SwaggerUIBundle: (settings: object) => unknown;

const withProps =
  <P extends Props>(change: (props: P) => Props) =>
  (original: unknown, { React }: System) =>
  (props: P) =>
    React.createElement(original, { ...props, ...change(props) });

/**
 * Swagger UI fills each field of a form with a made-up value, such as "string", and sends it. The
 * server then refuses an upload for options that the user never chose.
 */
const emptyForms = {
  wrapComponents: {
    RequestBody: withProps(({ contentType, fn }: BodyProps) => {
      const empty = (schema: unknown) => (fn.getSchemaObjectType(schema) === "array" ? [] : "");
      return contentType?.includes("form") ? { fn: { ...fn, getSampleSchema: empty } } : {};
    }),
    ParameterIncludeEmpty: withProps(() => ({ isIncludedOptions: {} })),
  },
};

export function showApiDocs(root: HTMLElement) {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const followScheme = () => document.documentElement.classList.toggle("dark-mode", dark.matches);
  dark.addEventListener("change", followScheme);
  followScheme();
  SwaggerUIBundle({
    domNode: root,
    url: root.dataset.schema,
    deepLinking: true,
    validatorUrl: null,
    defaultModelsExpandDepth: 0,
    plugins: [emptyForms],
    showMutatedRequest: false,
    requestInterceptor: (call: Call) => ({ ...call, headers: { ...call.headers, ...identity() } }),
  });
}
