// A tab is {id, title, offered?(setup), mount({setup, model}) -> {node, show?()}}. To add one, list it here.

import decide from "./decide.js";
import { el, empty, field, fill, options } from "./dom.js";
import extract from "./extract.js";
import race from "./race.js";
import reference from "./reference.js";
import { call, hasKey, useKey } from "./server.js";
import sql from "./sql.js";

const TABS = [decide, race, extract, sql, reference];
const main = document.getElementById("main");

async function start() {
  try {
    open(await (await call("page/setup")).json());
  } catch (error) {
    if (error.status === 401) askForKey();
    else fill(main, empty("The page could not start", error.message));
  }
}

function askForKey() {
  const key = el("input", { type: "password", required: "", pattern: "[!-~]+", autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    useKey(key.value);
    start();
  };
  const form = el(
    "form.card.inputs.key",
    { onsubmit },
    el("h2", "This server needs its API key"),
    field("API key", key),
    hasKey() && el("p.alert", { role: "alert" }, "That key was not accepted."),
    el("button.primary", "Continue"),
  );
  fill(main, form);
  key.focus();
}

function open(setup) {
  const picker = el("select", { "aria-label": "Model" }, options(setup.models.map((model) => model.name)));
  picker.value = setup.default;
  const only = el("span.note", `${setup.default} · ${setup.models[0].description}`);
  fill(document.getElementById("model"), setup.models.length > 1 ? picker : only);

  const tabs = TABS.filter((tab) => tab.offered?.(setup) ?? true).map(({ id, title, mount }) => {
    const { node, show } = mount({ setup, model: () => picker.value });
    const button = el("button", { role: "tab", id: `tab-${id}`, "aria-controls": `panel-${id}` }, title);
    const panel = el("div", { role: "tabpanel", id: `panel-${id}`, "aria-labelledby": button.id }, node);
    return { id, button, panel, show };
  });
  const current = () => tabs.find(({ id }) => location.hash === `#${id}`) ?? tabs[0];

  function showCurrent() {
    for (const tab of tabs) {
      tab.panel.hidden = tab !== current();
      tab.button.setAttribute("aria-selected", !tab.panel.hidden);
      tab.button.tabIndex = tab.panel.hidden ? -1 : 0;
    }
    current().show?.();
  }

  function go(tab) {
    history.replaceState(null, "", `#${tab.id}`);
    showCurrent();
    tab.button.focus();
  }

  tabs.forEach((tab, index) => {
    tab.button.addEventListener("click", () => go(tab));
    tab.button.addEventListener("keydown", (event) => {
      const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      go(tabs.at(next % tabs.length));
    });
  });
  picker.addEventListener("change", showCurrent);
  addEventListener("hashchange", showCurrent);
  fill(document.getElementById("tabs"), tabs.map(({ button }) => button));
  fill(main, tabs.map(({ panel }) => panel));
  showCurrent();
}

start();
