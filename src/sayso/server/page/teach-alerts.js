// Whether the labels are safe, shown on every tab.

import { button, count, el, fill, redraws } from "./dom.js";
import { dismiss, save, saves } from "./teach-saves.js";
import { answersText, on, session } from "./teach-session.js";
import { excerpt } from "./teach-text.js";

function following(draw) {
  on("status", draw);
  on("saves", draw);
  draw();
}

export function savedCount() {
  const node = el("span", { id: "saved" });
  following(() => {
    const unsaved = saves.refused.size + (saves.failure ? new Set(saves.waiting.map(({ row }) => row)).size : 0);
    node.className = unsaved ? "badge bad" : "badge";
    fill(node, unsaved ? `${unsaved} not saved` : `${count(session.status.labelled, "label")} saved`);
  });
  return node;
}

export function alerts(label) {
  const [trouble, refusals] = [el("p.alert", { role: "alert" }), el("div.stack", { role: "alert" })];
  const [drawTrouble, drawRefusals] = [redraws(trouble), redraws(refusals)];

  function refusal({ row, answers, message, conflict }) {
    const choice = (title, act) => button("secondary", () => (act(), label.enter()), title);
    const again = () => (dismiss(row), label.openRow(row, "label"));
    return el(
      "div.notice.refusal",
      el("p", el("b", "Not saved: "), el("q", { dir: "auto" }, excerpt(row)), " ", message),
      conflict
        ? [choice(`Keep ${answersText(row.answers)}`, () => dismiss(row)), choice(`Save ${answersText(answers)}`, () => save(row, answers))]
        : [choice("Label it again", again), choice("Dismiss", () => dismiss(row))],
    );
  }

  following(() => {
    const kept = saves.failure && `${saves.failure} Your latest labels wait in this tab, and are saved as soon as they can be.`;
    const message = kept ?? session.silent ?? session.status.problem;
    const refused = [...saves.refused.values()];
    drawTrouble(message, () => message);
    drawRefusals(refused, () => refused.map(refusal));
  });
  return [trouble, refusals];
}
