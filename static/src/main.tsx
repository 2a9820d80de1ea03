import { render } from "preact";

import { ignoreSecondClicks } from "./actions";
import { Connection } from "./components/Connection";
import { Compare } from "./pages/Compare";
import { Account } from "./pages/Account";
import { Datasets } from "./pages/Datasets";
import { JobPage } from "./pages/JobPage";
import { Jobs } from "./pages/Jobs";
import { Library } from "./pages/Library";
import { StudioPage } from "./pages/StudioPage";
import { TargetsPage } from "./pages/TargetsPage";
import "./styles/base.css";
import "./styles/pages.css";
import "./styles/studio.css";
import "./styles/graph.css";

const root = document.getElementById("app")!;
const id = Number(root.dataset.objectId);
const pages = {
  library: <Library />,
  studio: <StudioPage id={id} />,
  jobs: <Jobs />,
  job: <JobPage id={id} />,
  compare: <Compare />,
  datasets: <Datasets />,
  targets: <TargetsPage />,
  account: <Account />,
};
ignoreSecondClicks();
root.replaceChildren();
render(
  <>
    <Connection />
    {pages[root.dataset.page as keyof typeof pages]}
  </>,
  root,
);
