// One text at a time, with every question.

import { button, el, fill, once, redraws } from "./dom.js";
import { abstainedRows, incompleteRows, newRows, oneRow } from "./teach-deck.js";
import { commandOf, keysDialog, MODIFIER } from "./teach-keys.js";
import { glance } from "./teach-progress.js";
import { question } from "./teach-question.js";
import { readingCard } from "./teach-reading.js";
import { answersOf, isLabelled, save } from "./teach-saves.js";
import { on, session } from "./teach-session.js";

const REPEATED = ["back", "up", "down"]; // holding a key must not skip, accept or undo a run of rows
const SOURCES = {
  new: { title: "New texts", deck: newRows, end: "No text is left to label.", then: "finish" },
  incomplete: { title: "Skipped or incomplete", deck: incompleteRows, end: "No other text lacks a label." },
  abstained: { title: "Abstained on", deck: abstainedRows, end: "Nothing is left to review.", then: "finish" },
};

const same = (a, b) => {
  const canonical = (answers) => JSON.stringify(answers && Object.entries(answers).sort());
  return canonical(a) === canonical(b);
};

export function labelView(open) {
  let [deck, questions, active] = [null, [], 0];
  let shown; // the row on screen
  let previous = null; // the row that was last saved here
  let returnTo = null; // the tab that opened a single row
  let steps = []; // to undo: {row, draft, active, before, after}, where `after` is what the step saved
  const drafts = new Map(); // by row, answers that are not saved yet because the row is not done

  const source = el("select", { "aria-label": "Which texts", onchange: () => (begin(source.value), enter()) });
  const reading = readingCard(source);
  const { text } = reading;
  const asked = el("div.questions");
  const help = keysDialog(() => enter());
  const action = (act, ...children) => button("quiet", (event) => (act(event), enter()), { tabindex: -1 }, children);
  const forwardTitle = el("span");
  const backButton = action(back, el("kbd", "←"), "Back");
  const undoButton = action(undo, el("kbd", `${MODIFIER} Z`), "Undo");
  const acceptButton = action(once(accept), el("kbd", "⇧ Enter"), "Accept all");
  const forwardButton = action(once(forward), forwardTitle, el("kbd", "→"));
  const keysButton = button("quiet.keys", () => help.showModal(), el("kbd", "?"), "Keys");
  const node = el(
    "div.labelling",
    reading.node,
    asked,
    el("div.toolbar", backButton, undoButton, keysButton, acceptButton, forwardButton),
    glance(open),
    help,
  );
  const drawSources = redraws(source);

  const isOpen = () => node.checkVisibility();
  const draftOf = (row) => drafts.get(row) ?? new Map(Object.entries(answersOf(row) ?? {}));
  const abstained = (row) => (source.value === "abstained" ? row.abstained : undefined);

  /** The first question from `start` on that still needs an answer, or -1. */
  function unanswered(row, start = 0) {
    const draft = draftOf(row);
    return questions.findIndex(({ field: { name } }, index) => index >= start && !draft.has(name) && (abstained(row)?.includes(name) ?? true));
  }

  function build() {
    questions = session.schema.fields.map((field, index) => {
      const made = question(field, { change: (answer) => answerWith(index, answer), settle: (answer) => settle(index, answer) });
      made.control.addEventListener("focus", () => mark(index));
      return made;
    });
    fill(asked, questions.map((each) => each.node));
    drafts.clear();
    previous = null;
    begin(source.value || "new");
  }

  function begin(name, only = null) {
    listSources(name);
    source.value = name;
    [deck, steps, returnTo] = [only ?? SOURCES[name].deck(), [], null];
    show();
  }

  function listSources(current = source.value) {
    const names = Object.keys(SOURCES).filter((name) => name !== "abstained" || name === current || session.status.finish?.abstained);
    drawSources(names, () => names.map((name) => el("option", { value: name }, SOURCES[name].title)));
    source.value = current;
  }

  function show(index = null) {
    const row = (shown = deck.row);
    const focused = document.activeElement.matches("body, .questions *, .text, .text *");
    reading.show(row, placeholder);
    Object.assign(asked, { inert: !row, scrollTop: 0 });
    if (isOpen()) scrollTo(0, 0);
    for (const each of questions) showQuestion(each);
    mark(index ?? (row ? Math.max(unanswered(row), 0) : 0));
    describe();
    if (focused) enter();
    topUp();
  }

  function showQuestion({ field, show }) {
    show(shown ?? {}, shown && draftOf(shown).get(field.name), shown && abstained(shown)?.includes(field.name));
  }

  /** A conflict with another tab, or a correction among the doubts, can change the row on screen. */
  function follow() {
    const given = shown && draftOf(shown);
    for (const each of shown ? questions : []) {
      if (JSON.stringify(each.answer()) !== JSON.stringify(given.get(each.field.name))) showQuestion(each);
    }
    describe();
  }

  function topUp() {
    const [filled, was] = [deck, [deck.ended, deck.failure].join()];
    if (!session.schema.revision || session.silent) return;
    deck.fill(() => filled === deck && !shown && (deck.row || was !== [deck.ended, deck.failure].join()) && show());
  }

  function placeholder() {
    if (!deck.ended) return el("p.null", deck.failure || session.silent ? "Waiting for the server, for more texts." : "Fetching the next text…");
    const { end, then } = SOURCES[source.value];
    const go = then ? button("primary", () => open(then), "Go to Finish") : button("primary", () => (begin("new"), enter()), "Label new texts");
    return el("div.ended", el("p", end), go);
  }

  /** All that depends on what has been answered and saved. */
  function describe() {
    const given = drafts.get(shown)?.size;
    reading.describe(shown, previous, source.value === "abstained");
    forwardTitle.textContent = given ? `Save ${given} of ${questions.length}` : shown && answersOf(shown) !== null ? "Next" : "Skip";
    forwardButton.disabled = !shown;
    undoButton.disabled = !steps.length;
    acceptButton.disabled = !shown?.suggestion || unanswered(shown) < 0;
  }

  function mark(index) {
    active = index;
    questions.forEach(({ node }, at) => node.classList.toggle("active", at === index));
  }

  function enter() {
    if (!isOpen() || document.querySelector("dialog[open]")) return;
    if (!shown) return (text.querySelector("button") ?? text).focus(); // `show` moves it on when a row comes
    questions[active].control.focus({ preventScroll: true });
    if (active) questions[active].node.scrollIntoView({ block: "nearest" });
  }

  function remember() {
    steps.push({ row: shown, draft: drafts.get(shown), active, before: answersOf(shown) });
  }

  function commit(row, checked = []) {
    const answers = Object.fromEntries(draftOf(row));
    drafts.delete(row);
    if (!checked.length && same(answers, answersOf(row))) return;
    [previous, steps.at(-1).after] = [row, answers];
    save(row, answers, checked);
  }

  /** A row that has labels already is saved at each change. A new one is saved when it is done. */
  function answerWith(index, answer) {
    const draft = new Map(draftOf(shown));
    mark(index);
    remember();
    if (answer === undefined) draft.delete(questions[index].field.name);
    else draft.set(questions[index].field.name, answer);
    drafts.set(shown, draft);
    // The same tags can be news: they say no to a tag that was added since.
    if (isLabelled(shown) && draft.size) commit(shown, Array.isArray(answer) ? [questions[index].field.name] : []);
    showQuestion(questions[index]);
    describe();
    enter();
  }

  function settle(index, answer) {
    const checking = isLabelled(shown) && unanswered(shown) < 0;
    answerWith(index, answer);
    const following = checking && index + 1 < questions.length ? index + 1 : -1;
    const next = [unanswered(shown, index), unanswered(shown), following].find((at) => at >= 0);
    if (next === undefined) return advance();
    mark(next);
    enter();
  }

  function advance() {
    commit(shown);
    if (returnTo) return leave();
    deck.at++;
    show();
  }

  function leave() {
    const to = returnTo;
    begin("new");
    open(to);
  }

  function forward() {
    if (!shown) return;
    if (drafts.has(shown) || answersOf(shown) === null) remember();
    advance();
  }

  function accept() {
    if (acceptButton.disabled) return;
    const wanted = Object.entries(shown.suggestion).filter(([name]) => abstained(shown)?.includes(name) ?? true);
    remember();
    drafts.set(shown, new Map([...wanted.map(([name, { answer }]) => [name, answer]), ...draftOf(shown)]));
    advance();
  }

  async function back() {
    if (returnTo) return leave();
    const asking = deck;
    if (!deck.at) await deck.reachBack().catch(() => {}); // the alert at the top says if the server is away
    if (asking !== deck || !deck.at) return;
    deck.at--;
    show();
  }

  function newest() {
    const at = deck.rows.findIndex((row) => answersOf(row) === null);
    if (at < 0) return;
    deck.at = at;
    show();
  }

  function undo() {
    const step = steps.pop();
    if (!step || !deck.rows.includes(step.row)) return;
    // What has been changed elsewhere since then is left alone.
    if (step.after && same(step.after, answersOf(step.row))) save(step.row, step.before);
    if (step.draft) drafts.set(step.row, step.draft);
    else drafts.delete(step.row);
    if (step.after) previous = null;
    deck.at = deck.rows.indexOf(step.row);
    show(step.active);
    enter();
  }

  const commands = {
    back,
    forward,
    newest,
    undo,
    accept,
    down: () => text.scrollBy(0, 0.8 * text.clientHeight),
    up: () => text.scrollBy(0, -0.8 * text.clientHeight),
    clear: () => showQuestion(questions[active]),
    tabs: () => document.getElementById("tab-label").focus(),
    help: () => help.showModal(),
  };

  /** Keys work wherever the focus is, except in a control that has uses of its own for them. */
  function onkeydown(event) {
    const { key, target } = event;
    if (!isOpen() || event.altKey || event.isComposing || event.defaultPrevented || target.closest("dialog, select")) return;
    if (target === text ? /^(ArrowUp|ArrowDown|End| )$/.test(key) : target.matches("button") && /^(Enter| )$/.test(key)) return;
    const current = questions[active];
    const command = commandOf(event, current?.isTyping() && target === current.control);
    if (command) {
      if (!event.repeat || REPEATED.includes(command)) commands[command]();
    } else if (!shown || event.ctrlKey || event.metaKey) {
      return;
    } else if (!current.press(event)) {
      return key.length === 1 && enter(); // so that it is typed into the search
    }
    event.preventDefault();
  }

  document.addEventListener("keydown", onkeydown);
  on("schema", build);
  on("saves", follow);
  on("status", () => (listSources(), topUp()));
  build();

  return {
    id: "label",
    title: "Label",
    node,
    enter,
    /** Goes through other rows than the new ones. */
    openSource(name) {
      begin(name);
      open("label");
    },
    /** Shows one row, and then goes on to the tab `then`. */
    openRow(row, then) {
      begin("new", oneRow(row));
      returnTo = then;
      open("label");
    },
  };
}
