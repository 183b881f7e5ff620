// The labels that the model most doubts, to confirm or correct.

import { button, el, empty, fill, once, percent } from "./dom.js";
import { json } from "./server.js";
import { answersOf, holder, isWaiting, save } from "./teach-saves.js";
import { fieldNamed, on, optionName, own, refreshQuietly, session } from "./teach-session.js";
import { rowText } from "./teach-text.js";

export function doubtsView(label) {
  const [tally, list, alert] = [el("span.badge.warn"), el("div.stack"), el("p.alert", { role: "alert" })];
  const hint = el(
    "p.null",
    "The model would answer these otherwise. Either of you may be wrong. ",
    el("span.hint", el("kbd", "1"), " keeps your label, ", el("kbd", "2"), " changes it, ", el("kbd", "3"), " opens the row, ", el("kbd", "↑"), " ", el("kbd", "↓"), " move."),
  );
  const passed = el(
    "p.note",
    "Where the promise holds, Finish saves the model that passed its test. A correction goes into the labelled file, but changes that model only once a later test passes.",
  );
  const node = el("div.stack.page.narrow", hint, passed, alert, list);
  let listed = null; // how many doubts the server had when the list was fetched
  let entering = false;

  const cards = () => [...list.querySelectorAll(".doubt")];

  async function show() {
    const hold = holder();
    listed = session.status.doubts;
    try {
      const doubts = (await json("teach/doubts")).doubts.map((doubt) => ({ ...doubt, row: hold(doubt.row) }));
      const open = doubts.filter(({ row, field }) => !isWaiting(row) && fieldNamed(field));
      entering ||= list.contains(document.activeElement);
      fill(list, open.length ? open.map(card) : none());
      fill(alert);
      hint.hidden = !open.length;
      if (entering) cards()[0]?.focus();
      entering = false;
    } catch (error) {
      fill(alert, error.message);
    }
  }

  const none = () => empty("No label is in doubt", "Labels that look like slips are listed here. Those that test the promise never are.");

  function card(doubt) {
    const { row, option } = doubt;
    const field = fieldNamed(doubt.field);
    const [yours, its] = [doubt.label, doubt.suggested].map((id) => (option === null ? optionName(field, id) : id));

    function corrected() {
      const ticked = own(answersOf(row), field.name) ?? [];
      const ids = field.options.map(({ id }) => id);
      const answer = option === null ? doubt.suggested : ids.filter((id) => (id === option ? doubt.suggested === "yes" : ticked.includes(id)));
      return { ...answersOf(row), [field.name]: answer };
    }

    async function keep() {
      try {
        await json("teach/confirm", { key: row.key, field: field.name });
        close();
        refreshQuietly();
      } catch (error) {
        fill(alert, error.message);
      }
    }

    function close() {
      const next = made.nextElementSibling ?? made.previousElementSibling;
      made.remove();
      (next ?? document.getElementById("tab-doubts")).focus();
      if (!next) fill(list, none());
      hint.hidden = !next;
    }

    const buttons = [
      button("secondary", once(keep), `Keep ${yours}`),
      button("secondary", once(() => (save(row, corrected()), close())), `Change to ${its}`),
      button("quiet", () => label.openRow(row, "doubts"), "Open"),
    ];

    function onkeydown(event) {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      const pressed = /^[123]$/.test(event.key) && buttons[event.key - 1];
      if (step) cards()[cards().indexOf(made) + step]?.focus();
      else if (pressed && !event.repeat) pressed.click();
      if (step || pressed) event.preventDefault();
    }

    const asked = [field.question || field.name, option !== null && [" ", el("b", optionName(field, option))]];
    const made = el(
      "article.card.stack.doubt",
      { tabindex: -1, onkeydown },
      el("div.heading", el("p.null", asked), el("span.note", row.where)),
      el("div.scroll.passage", rowText(row)),
      el(
        "div.actions",
        el("p.status", "You said ", el("b", yours), ". The model says ", el("b", its), ` (${percent(doubt.probability, 0)}).`),
        buttons,
      ),
    );
    return made;
  }

  function count() {
    fill(tally, `${session.status.doubts}`).hidden = !session.status.doubts;
    passed.hidden = !session.status.fields.some((each) => each.promised);
    // A list that is being worked through stays still.
    if (node.checkVisibility() && !cards().length && listed !== session.status.doubts) show();
  }

  on("status", count);
  on("schema", () => node.checkVisibility() && show());
  count();
  return { id: "doubts", title: ["Doubts", tally], node, show, enter: () => (entering = true) };
}
