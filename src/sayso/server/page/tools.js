// The page of `sayso serve`. A tool is {id, title, offered?(setup), mount({setup, model}) -> {node, show?()}}.

import decide from "./decide.js";
import { el, empty, fill, options } from "./dom.js";
import extract from "./extract.js";
import { keptControl } from "./kept.js";
import race from "./race.js";
import reference from "./reference.js";
import { json } from "./server.js";
import sql from "./sql.js";
import { showTabs } from "./tabs.js";

const TOOLS = [decide, race, extract, sql, reference];

try {
  const setup = await json("page/setup");
  const picker = el("select", { "aria-label": "Model" }, options(setup.models.map((model) => model.name)));
  picker.value = setup.default;
  keptControl("model", picker);
  const only = el("span.note", `${setup.default} · ${setup.models[0].description}`);
  fill(document.getElementById("aside"), setup.models.length > 1 ? picker : only);

  const offered = TOOLS.filter((tool) => tool.offered?.(setup) ?? true);
  const tabs = showTabs(offered.map((tool) => ({ ...tool, ...tool.mount({ setup, model: () => picker.value }) })));
  picker.addEventListener("change", tabs.showCurrent);
} catch (error) {
  fill(document.getElementById("main"), empty("The page could not start", error.message));
}
