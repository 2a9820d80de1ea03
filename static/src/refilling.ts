import { options } from "preact";

/**
 * After Back, a browser puts the old values into a fresh page's fields, by their place. That moves
 * a tick to another row, hides values under a closed heading and brings back ended rights.
 * A field that names its own `autocomplete`, as for signing in, keeps it.
 */
export function stopRefilling() {
  for (const form of document.forms) form.autocomplete = "off";
  options.vnode = ({ type, props }) => {
    if (type === "input" || type === "select")
      (props as { autocomplete?: string }).autocomplete ??= "off";
  };
}
