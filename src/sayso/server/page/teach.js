// The page of `sayso teach`. A view is {id, title, node, show?(), enter?()}, as `showTabs` takes them.

import { el, empty, fill } from "./dom.js";
import { showTabs } from "./tabs.js";
import { alerts, savedCount } from "./teach-alerts.js";
import { doubtsView } from "./teach-doubts.js";
import { finishView } from "./teach-finish.js";
import { labelView } from "./teach-label.js";
import { progressView } from "./teach-progress.js";
import { resumeSaving } from "./teach-saves.js";
import { schemaView } from "./teach-schema.js";
import { keepRefreshing, on, refresh, session } from "./teach-session.js";

function start() {
  resumeSaving(); // first, so that its rows are not offered again
  const open = (id) => tabs.open(id);
  const label = labelView(open);
  const views = [label, doubtsView(label), progressView(open, label), schemaView(open), finishView(open, label)];
  if (session.schema.revision === null) history.replaceState(null, "", "#schema");
  const tabs = showTabs(views);
  const lockTabs = () => {
    for (const { id } of views) document.getElementById(`tab-${id}`).hidden = id !== "schema" && !session.schema.revision;
  };

  document.title = `${session.status.input} · sayso teach`;
  fill(document.getElementById("aside"), el("span.note.input", session.status.input), savedCount());
  fill(document.getElementById("alerts"), alerts(label));
  on("schema", lockTabs);
  lockTabs();
  keepRefreshing();
  label.enter();
}

try {
  await refresh();
  start();
} catch (error) {
  fill(document.getElementById("main"), empty("The page could not start", error.message));
}
