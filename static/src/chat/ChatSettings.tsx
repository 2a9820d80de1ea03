import { useRef } from "preact/hooks";

import { Check } from "../components/fields";
import { Form } from "../components/Form";
import { fieldFor } from "../components/OptionField";
import { OPTIONS } from "../options";
import { type Conversation, NUMBERS, type Settings } from "./conversation";

const Option = fieldFor("generate");
const options = OPTIONS.generate;

export function ChatSettings({ chat, hasTemplate }: { chat: Conversation; hasTemplate: boolean }) {
  const { settings, continues } = chat;
  const first = useRef(settings).current;
  // What is folded away still counts, so the summary names it.
  const changed = [
    !continues && settings.system?.trim() && options.system.label,
    ...NUMBERS.map((name) => settings[name] && `${options[name].label} ${settings[name]}`),
    settings.raw && options.raw.label,
  ].filter(Boolean);
  return (
    <details>
      <summary>
        Settings
        {changed.length > 0 && <span class="muted">: {changed.join(", ").toLowerCase()}</span>}
      </summary>
      <Form
        class="stack"
        onSubmit={() => {}}
        onInput={(values) => chat.set(Object.fromEntries(values) as Settings)}
      >
        <label class="field" hidden={continues}>
          {options.system.label}
          <textarea
            name="system"
            rows={2}
            placeholder="The model's own"
            defaultValue={first.system}
          />
        </label>
        <div class="numbers">
          <Option name="temperature" value={first.temperature} placeholder="0: the likeliest" />
          <Option name="top_p" value={first.top_p} />
          <Option name="seed" value={first.seed} placeholder="Random" />
          <Option name="max_tokens" value={first.max_tokens} />
        </div>
        {hasTemplate && (
          <Check
            name="raw"
            label={`${options.raw.label}: continue it, without the chat template`}
            checked={continues}
          />
        )}
      </Form>
    </details>
  );
}
