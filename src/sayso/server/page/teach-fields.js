// The form of one field of a schema. It edits its draft in place.
// A draft is {name, type, question, was, yes, no, options: [{name, description, was, merged}]}.
// `was` is what the saved schema calls it, which is how a field or an option keeps its labels under a new name.
// One that was pasted has a `source`, with what the form does not show. Its options are known there by their `id`.

import { button, el, field, fill } from "./dom.js";
import { fieldNamed } from "./teach-session.js";

const TYPES = { choice: "One of several", boolean: "Yes or no", score: "A scale", tags: "Any number of several" };

const newOption = (name = "", description = "", was = null) => ({ name, description: description ?? "", was, merged: [] });

export const newField = () => ({ name: "", type: "choice", question: "", was: null, yes: "", no: "", options: [newOption(), newOption()] });

/** The draft of a field that the server described. What the saved schema has by the same name keeps its labels. */
export function draftOf({ name, type, question, source, options }) {
  const saved = fieldNamed(name);
  const ids = new Set(saved?.options.map(({ id }) => id));
  const meaning = (id) => (type === "boolean" && options.find((option) => option.id === id).description) || "";
  const drafts = options.map(({ id, name, description }) => ({ ...newOption(name, description, ids.has(id) ? id : null), id }));
  return { name, type, question, source, was: saved ? name : null, yes: meaning("yes"), no: meaning("no"), options: drafts };
}

/** A draft as the server takes it. Rows that were left blank are no options. */
export function described({ yes, no, options, ...rest }) {
  const filled = options.filter(({ name, description, was }) => name.trim() || description.trim() || was !== null);
  return { ...rest, options: rest.type === "boolean" ? [newOption("yes", yes), newOption("no", no)] : filled };
}

function box(object, key, attributes) {
  return el("input", { value: object[key], autocomplete: "off", dir: "auto", oninput: ({ target }) => (object[key] = target.value), ...attributes });
}

/** Typing is heard of as an `input` event. `changed` is called for any other edit. */
export function fieldForm(draft, { changed, remove }) {
  const options = el("div.stack.tight");
  const type = el("select", { oninput: () => ((draft.type = type.value), draw()) }, Object.entries(TYPES).map(([value, title]) => el("option", { value }, title)));
  type.value = draft.type;

  function edit(change, focus, part = 0) {
    change(draft.options);
    draw();
    changed();
    (options.querySelectorAll(".option-row")[focus]?.children[part] ?? options.querySelector(".add")).focus();
  }

  function optionRow(option, index) {
    const called = `option ${index + 1}`;
    const insert = (...more) => edit((all) => all.splice(index + 1, 0, ...more), index + more.length);

    function onkeydown(event) {
      if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
      event.preventDefault();
      if (draft.options[index + 1]?.name === "") edit(() => {}, index + 1);
      else insert(newOption());
    }

    /** Several lines, as from a spreadsheet, are several options. */
    function onpaste(event) {
      const lines = event.clipboardData.getData("text").split(/\r?\n/).filter((line) => line.trim());
      if (lines.length < 2) return;
      event.preventDefault();
      insert(...lines.map((line) => newOption(...line.split("\t", 2))));
      if (!option.name && option.was === null) edit((all) => all.splice(index, 1), index + lines.length - 1);
    }

    const up = () => edit((all) => all.splice(index - 1, 0, ...all.splice(index, 1)), index - 1, index > 1 ? 2 : 0);
    return el(
      "div.option-row",
      box(option, "name", { "aria-label": `Name of ${called}`, placeholder: "Option", onkeydown, onpaste }),
      box(option, "description", { "aria-label": `Description of ${called}`, placeholder: "What it means (optional)", onkeydown }),
      draft.type === "score" && button("icon", up, { "aria-label": `Move ${called} up`, disabled: !index }, "↑"),
      button("icon", () => edit((all) => all.splice(index, 1), index), { "aria-label": `Remove ${called}` }, "×"),
    );
  }

  /** For an option that the saved schema has, and the draft has not. */
  function heir({ id, name }) {
    const into = el("select");
    function list() {
      fill(into, el("option", "no option"), draft.options.map((option) => el("option", option.name)));
      into.selectedIndex = 1 + draft.options.findIndex(({ merged }) => merged.includes(id));
    }
    into.addEventListener("focus", list);
    into.addEventListener("input", () =>
      draft.options.forEach((option, index) => {
        option.merged = [...option.merged.filter((other) => other !== id), ...(index + 1 === into.selectedIndex ? [id] : [])];
      }),
    );
    list();
    return el("label.inline", el("span", "Labels of ", el("b", name), " go to"), into);
  }

  function draw() {
    const meaning = (answer) => el("label.option-row", el("span", answer), box(draft, answer, { placeholder: "What it means (optional)" }));
    if (draft.type === "boolean") return fill(options, meaning("yes"), meaning("no"));
    const kept = new Set(draft.options.map(({ was }) => was));
    const gone = fieldNamed(draft.was)?.options.filter(({ id }) => !kept.has(id)) ?? [];
    fill(
      options,
      el("p.note", draft.type === "score" ? "Levels, lowest first" : "Options"),
      el("div.option-rows", draft.options.map(optionRow)),
      button("link.add", () => edit((all) => all.push(newOption()), draft.options.length), "Add an option"),
      gone.map(heir),
    );
  }

  draw();
  return el(
    "fieldset.card.stack",
    { "aria-label": draft.was === null ? "New field" : `Field ${draft.was}` },
    el("div.field-row", field("Name", box(draft, "name", { placeholder: "team" })), field("Answer", type), button("quiet", remove, "Remove field")),
    field("Question", box(draft, "question", { placeholder: "Which team should handle this?" })),
    options,
  );
}
