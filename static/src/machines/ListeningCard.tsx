import { useAction } from "../actions";
import { api } from "../api";
import { ErrorNotice } from "../components/basics";
import { DialogButton } from "../components/Dialog";
import { Field } from "../components/fields";
import { Form, textOf } from "../components/Form";
import type { Listening } from "../types";

interface Props {
  listening: Listening;
  onChange: () => void;
}

const listen = (address: string | null) => api("POST", "machines/listening/", { address });

export function ListeningCard({ listening, onChange }: Props) {
  const { address, is_ready, is_fixed, may_manage, problem } = listening;
  if (!address) return may_manage ? <FirstAddress {...{ listening, onChange }} /> : null;
  const [tone, state] = is_ready
    ? ["succeeded", "Listening"]
    : problem
      ? ["failed", "Not listening"]
      : ["running", "Starting"];
  return (
    <div class="card stack">
      <div class="row several-lines">
        <span class={`badge ${tone}`}>{state}</span>
        <span class="grow">
          Machines join at <code>{address}</code>
        </span>
        {may_manage && is_fixed && <span class="muted">Set when Stagecut was started</span>}
        {may_manage && !is_fixed && (
          <span class="nowrap">
            <DialogButton
              verb="Change"
              subject={address}
              onConfirm={(values) => listen(textOf(values, "address")).then(onChange)}
            >
              <AddressField listening={listening} />
              <p>A join line holds the address, so each machine then needs a new line.</p>
            </DialogButton>
            <DialogButton
              verb="Stop"
              subject={address}
              confirm="Stop listening"
              onConfirm={() => listen(null).then(onChange)}
            >
              <p>All machines go offline. They come back when you listen here again.</p>
            </DialogButton>
          </span>
        )}
      </div>
      <ErrorNotice error={problem} />
    </div>
  );
}

function FirstAddress({ listening, onChange }: Props) {
  const { run, error, busy } = useAction();
  const choose = (values: FormData) => run(() => listen(textOf(values, "address")).then(onChange));
  return (
    <div class="card stack">
      <h2>Where should machines join?</h2>
      <p class="muted">
        Give the address by which they reach this computer, on a network that you trust. Stagecut
        then starts Ray, which opens ports here. The dashboard itself stays where it is.
      </p>
      <Form class="asking" busy={busy} onSubmit={choose}>
        <AddressField listening={listening} />
        <button class="primary">Listen for machines</button>
      </Form>
      {listening.suggestions.length > 1 && (
        <p class="muted">This computer has {listening.suggestions.join(", ")}.</p>
      )}
      <ErrorNotice error={error ?? listening.problem} />
    </div>
  );
}

function AddressField({ listening: { address, suggestions } }: { listening: Listening }) {
  return (
    <>
      <Field
        name="address"
        label="Address, as HOST or HOST:PORT"
        value={address ?? suggestions[0]}
        list="own-addresses"
        required
      />
      <datalist id="own-addresses">
        {suggestions.map((own) => (
          <option value={own} />
        ))}
      </datalist>
    </>
  );
}
