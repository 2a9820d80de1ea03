import { listAll } from "../api";
import { ErrorNotice, Table } from "../components/basics";
import { DropZone } from "../components/DropZone";
import { RowActions } from "../components/RowActions";
import { bytes, moment, shape } from "../format";
import { useAction, useLoaded } from "../hooks";
import type { Dataset } from "../types";

export function Datasets() {
  const { value: datasets, error, reload } = useLoaded(() => listAll<Dataset>("datasets/"));
  const action = useAction();
  return (
    <div class="stack roomy">
      <h1>Data sets</h1>
      <DropZone<Dataset>
        title="Drop sample inputs here"
        hint="An .npz whose arrays are named after the model's inputs, or are in their order"
        path="datasets/"
        fields={(files) => Promise.resolve({ file: files[0]! })}
        onDone={reload}
      />
      <ErrorNotice error={error ?? action.error} />
      <div class="card">
        <Table
          columns={["Name", "Holds", "Size>", "Added>", ""]}
          empty="No data sets yet. With one, a partition is verified on your own inputs."
          rows={(datasets ?? []).map((dataset) => [
            dataset.name,
            dataset.facts.arrays.map((a) => `${a.name}: ${shape(a.shape)} ${a.dtype}`).join("; "),
            bytes(dataset.size),
            moment(dataset.created_at),
            <RowActions
              path={`datasets/${dataset.id}/`}
              name={dataset.name}
              run={action.run}
              onChange={reload}
            />,
          ])}
        />
      </div>
    </div>
  );
}
