// The row of tabs in the header, and their panels. The address's fragment names the open one.

import { el, fill } from "./dom.js";

/** Each view is {id, title, node, show?(), enter?()}: `show` runs when it opens, and `enter` takes the focus. */
export function showTabs(views) {
  const tabs = views.map((view) => {
    const button = el("button", { role: "tab", id: `tab-${view.id}`, "aria-controls": `panel-${view.id}` }, view.title);
    const panel = el("div", { role: "tabpanel", id: `panel-${view.id}`, "aria-labelledby": button.id }, view.node);
    return { view, button, panel };
  });
  const current = () => tabs.find(({ view }) => location.hash === `#${view.id}`) ?? tabs[0];

  function showCurrent() {
    for (const tab of tabs) {
      tab.panel.hidden = tab !== current();
      tab.button.setAttribute("aria-selected", !tab.panel.hidden);
      tab.button.tabIndex = tab.panel.hidden ? -1 : 0;
    }
    current().view.show?.();
  }

  function select(id) {
    history.replaceState(null, "", `#${id}`);
    showCurrent();
    current().button.focus();
  }

  function open(id) {
    select(id);
    current().view.enter?.();
  }

  for (const { view, button } of tabs) {
    button.addEventListener("click", () => open(view.id));
    button.addEventListener("keydown", (event) => {
      const offered = tabs.filter((tab) => !tab.button.hidden).map((tab) => tab.view.id);
      const index = offered.indexOf(view.id);
      const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined || event.altKey) return;
      event.preventDefault();
      select(offered.at(next % offered.length));
    });
  }
  addEventListener("hashchange", showCurrent);
  fill(document.getElementById("tabs"), tabs.map(({ button }) => button));
  fill(document.getElementById("main"), tabs.map(({ panel }) => panel));
  showCurrent();
  return { open, showCurrent };
}
