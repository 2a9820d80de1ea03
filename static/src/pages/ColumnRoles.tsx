import { useLayoutEffect, useState } from "preact/hooks";

import { useAction } from "../actions";
import { ErrorNotice, Table } from "../components/basics";
import { Form } from "../components/Form";
import { useSeen } from "../components/seen";
import { useWindowEvent } from "../hooks";
import type { DataFacts, Dataset } from "../types";

const ROLES = ["Feature", "Label", "Ignored"] as const;
type Role = (typeof ROLES)[number];

function rolesOf({ preview, contents }: DataFacts, ignored: string[]): Role[] {
  const isIgnored = (name: string, index: number) =>
    ignored.includes(String(index + 1)) || !(contents?.columns.includes(name) ?? true);
  return preview.columns!.map((name, index) =>
    name === preview.label_column ? "Label" : isIgnored(name, index) ? "Ignored" : "Feature",
  );
}

interface Props {
  dataset: Dataset;
  facts: DataFacts;
  onChange: () => void;
}

/** What each of a table's columns is for. */
export function ColumnRoles({ dataset, facts, onChange }: Props) {
  const names = facts.preview.columns!;
  const stored = rolesOf(facts, dataset.ignore_columns);
  const [chosen, setChosen] = useState<Role[]>();
  const roles = chosen?.length === names.length ? chosen : stored;
  const isChanged = String(roles) !== String(stored);
  const { run, error, busy } = useAction();
  const seen = useSeen(`datasets/${dataset.id}/`);
  const { label_column, ignore_columns } = dataset;
  // While there are choices, they rest on what was shown when they began.
  useLayoutEffect(() => {
    if (isChanged) return;
    seen.note({ label_column, ignore_columns });
    setChosen(undefined);
  }, [dataset, isChanged]);
  useWindowEvent("beforeunload", (event) => isChanged && !busy && event.preventDefault());

  // An earlier label is often text, which could be no feature.
  const pick = (column: number, role: Role) =>
    setChosen(
      roles.map((old, index) =>
        index === column ? role : old === "Label" && role === "Label" ? "Ignored" : old,
      ),
    );
  const save = () => {
    // A column goes by its number where its name is not its own.
    const isOwn = (name: string) => names.indexOf(name) === names.lastIndexOf(name);
    const keys = names.map((name, index) => (isOwn(name) ? name : String(index + 1)));
    const label = keys[roles.indexOf("Label")];
    const kept = dataset.label_type === "none" ? "" : dataset.label_type;
    const changes = {
      label_column: label ?? "",
      label_type: label ? kept : "none",
      ignore_columns: keys.filter((_, index) => roles[index] === "Ignored"),
    };
    run(() => seen.patch(changes).finally(onChange));
  };
  return (
    <Form class="card stack" busy={busy || dataset.state === "reading"} onSubmit={save}>
      <h2>Columns</h2>
      <div class="scrolled">
        <Table
          columns={["Number>", "Name", "Use"]}
          rows={names.map((name, index) => [
            index + 1,
            name,
            <select
              aria-label={`Use of ${name}`}
              value={roles[index]}
              onInput={(event) => pick(index, event.currentTarget.value as Role)}
            >
              {ROLES.map((role) => (
                <option>{role}</option>
              ))}
            </select>,
          ])}
        />
      </div>
      <button class="primary" disabled={!isChanged}>
        Use these columns
      </button>
      <ErrorNotice error={error} />
    </Form>
  );
}
