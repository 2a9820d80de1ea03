import { render } from "preact";

import { ignoreSecondClicks } from "./actions";
import { showApiDocs } from "./apiDocs";
import { Connection } from "./components/Connection";
import { DeploymentPage } from "./deployments/DeploymentPage";
import { Deployments } from "./deployments/Deployments";
import { markEditedFolds } from "./folding";
import { MachinesPage } from "./machines/MachinesPage";
import { Compare } from "./pages/Compare";
import { Account } from "./pages/Account";
import { DatasetPage } from "./pages/DatasetPage";
import { Datasets } from "./pages/Datasets";
import { JobPage } from "./pages/JobPage";
import { Jobs } from "./pages/Jobs";
import { Library } from "./pages/Library";
import { StudioPage } from "./pages/StudioPage";
import { TargetsPage } from "./pages/TargetsPage";
import { stopRefilling } from "./refilling";
import { keepFormsCurrent } from "./session";
import "./styles/base.css";
import "./styles/api.css";
import "./styles/pages.css";
import "./styles/jobs.css";
import "./styles/studio.css";
import "./styles/stages.css";
import "./styles/graph.css";
import "./styles/cuts.css";
import "./styles/chat.css";
import "./styles/deployments.css";
import "./styles/machines.css";
import "./styles/zoo.css";

function showPage(root: HTMLElement) {
  const id = Number(root.dataset.objectId);
  const pages = {
    library: <Library />,
    studio: <StudioPage id={id} />,
    jobs: <Jobs />,
    job: <JobPage id={id} />,
    compare: <Compare />,
    deployments: <Deployments />,
    deployment: <DeploymentPage id={id} />,
    datasets: <Datasets />,
    dataset: <DatasetPage id={id} />,
    targets: <TargetsPage />,
    machines: <MachinesPage />,
    account: <Account />,
  };
  root.replaceChildren();
  render(
    <>
      <Connection />
      {pages[root.dataset.page as keyof typeof pages]}
    </>,
    root,
  );
}

// The forms for signing in and the admin have no root, and load this script for its guards.
const root = document.getElementById("app");
ignoreSecondClicks();
keepFormsCurrent();
stopRefilling();
markEditedFolds();
if (root) showPage(root);
const docs = document.getElementById("api-docs");
if (docs) showApiDocs(docs);

// The Back button may bring a page back just as it was left, whatever has happened since.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  if (root) render(null, root);
  document.body.replaceChildren();
  location.reload();
});
