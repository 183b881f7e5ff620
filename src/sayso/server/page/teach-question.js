// One question: its options, and the keys that choose among them.

import { button, el, fill, newId, once, percent } from "./dom.js";
import { own } from "./teach-session.js";

const MOST_KEYED = 9; // more options than digits are searched by typing
const MOST_LISTED = 60;
const SHORT_NAME = 12; // characters; such options sit side by side
const NONE = { id: null, name: "None apply", description: null };

/** `change(answer)` is called for a tag that is ticked, and `settle(answer)` when the question is answered. */
export function question(field, { change, settle }) {
  const several = field.type === "tags";
  const searched = field.options.length > MOST_KEYED;
  const keys = searched ? new Map() : shortcuts(field);
  const find = finder(field.options);
  let [answer, suggestion, listed, cursor] = [undefined, undefined, [], -1];

  const title = el("h2", { id: newId(), dir: "auto" }, field.question || field.name);
  const unsure = el("span.badge.warn", { hidden: true }, "model unsure");
  const isShort = ({ name, description }) => !description && name.length <= SHORT_NAME;
  const layout = searched ? "searched" : field.options.every(isShort) ? "bare" : "described";
  const list = el(`ul.options.${layout}`, { id: newId(), role: "listbox", "aria-labelledby": title.id, tabindex: searched ? -1 : 0 });
  const search = searched && el("input", { role: "combobox", "aria-expanded": "true", "aria-controls": list.id, "aria-labelledby": title.id });
  const rest = el("p.note");
  const control = search || list;
  const done = several && button("quiet", once(confirm), { tabindex: -1 }, "Done", el("kbd", "Enter"));
  if (several) list.ariaMultiSelectable = "true";
  if (search) {
    Object.assign(search, { placeholder: `Search ${field.options.length.toLocaleString("en")} options`, autocomplete: "off", spellcheck: false });
    search.addEventListener("input", () => relist(search.value.trim() ? 0 : -1));
    list.addEventListener("mousedown", (event) => event.target !== list && event.preventDefault());
  }

  const ids = (given) => (given === undefined ? [] : several && !given.length ? [null] : [given].flat());
  const probability = (option) => own(suggestion?.probabilities, option.id);

  function relist(at) {
    const query = search ? search.value.trim() : "";
    const found = query ? find(query) : searched ? likeliestFirst() : field.options;
    const none = several && !query ? [NONE] : [];
    listed = searched ? [...none, ...found.slice(0, MOST_LISTED)] : [...found, ...none];
    const first = several ? undefined : (answer ?? suggestion?.answer);
    cursor = at < 0 ? listed.findIndex(({ id }) => id === first) : Math.min(at, listed.length - 1);
    const more = found.length - MOST_LISTED;
    fill(rest, found.length ? more > 0 && `${more.toLocaleString("en")} more. Type to find them.` : "No option matches.");
    fill(list, listed.map(item));
    if (searched) list.scrollTop = 0;
    point();
  }

  function likeliestFirst() {
    const rank = (option) => (ids(answer).includes(option.id) ? 2 : (probability(option) ?? 0));
    return field.options.toSorted((a, b) => rank(b) - rank(a));
  }

  function item(option, index) {
    const [suggested, p] = [ids(suggestion?.answer).includes(option.id), probability(option)];
    const worth = p !== undefined && (suggested || p >= 0.1);
    return el(
      suggested ? "li.suggested" : "li",
      { id: `${list.id}-${index}`, role: "option", "aria-selected": `${ids(answer).includes(option.id)}`, onclick: once(() => pick(option)) },
      keys.has(option) && el("kbd", { "aria-hidden": "true" }, keys.get(option)[0].toUpperCase()),
      el("span.option", { dir: "auto" }, el("span.title", option.name), option.description && el("span.note", option.description)),
      suggested && el("span.unseen", "suggested"),
      worth && el("span.probability", percent(p, 0)),
    );
  }

  function point() {
    [...list.children].forEach((node, index) => node.classList.toggle("cursor", index === cursor));
    if (cursor < 0) control.removeAttribute("aria-activedescendant");
    else control.setAttribute("aria-activedescendant", list.children[cursor].id);
  }

  function pick(option) {
    if (!several) return settle(option.id);
    if (option === NONE) return settle([]);
    const ticked = ({ id }) => (answer ?? []).includes(id) !== (id === option.id);
    const ticks = field.options.filter(ticked).map(({ id }) => id);
    change(ticks.length ? ticks : undefined);
  }

  /** Enter takes what is ticked, or else what the cursor is on, or else the suggestion. */
  function confirm() {
    const option = listed[cursor];
    if (!several || search?.value) return option && pick(option);
    const given = answer ?? (option ? ids(option.id).filter((id) => id !== null) : suggestion?.answer);
    if (given !== undefined) settle(given);
  }

  /** Returns whether the key is this question's. A key that is held down answers nothing. */
  function press({ key, code, repeat }) {
    const typed = /^Digit(\d)$/.exec(code)?.[1] ?? key.toLowerCase(); // some layouts need Shift for a digit
    const keyed = [...keys].find(([, its]) => its.includes(typed))?.[0];
    if (key === "ArrowDown" || key === "ArrowUp") {
      cursor = key === "ArrowDown" ? cursor + 1 : Math.max(cursor, 0) - 1;
      cursor = listed.length ? (cursor + listed.length) % listed.length : -1;
      point();
      list.children[cursor]?.scrollIntoView({ block: "nearest" });
    } else if (key === "Enter") {
      if (!repeat) confirm();
    } else if (key === " " && !search?.value) {
      const at = cursor;
      if (!repeat && at >= 0) pick(listed[at]);
      if (several && !searched && listed[at] !== NONE) relist(at);
    } else if (keyed) {
      if (!repeat) pick(keyed);
    } else {
      return false;
    }
    return true;
  }

  const about = el("span.note", several ? `${field.name} · any number` : field.name);
  const node = el("section.question", el("div.heading", title, unsure, field.question && about), search, list, rest, done);
  return {
    field,
    node,
    control,
    press,
    answer: () => answer,
    isTyping: () => Boolean(search?.value),
    show(row, given, abstained) {
      [answer, suggestion] = [given, own(row.suggestion, field.name)];
      if (search) search.value = "";
      unsure.hidden = !abstained;
      relist(-1);
    },
  };
}

/** Each option's keys. Options that are themselves digits answer to their own. */
function shortcuts({ type, options }) {
  const digits = type !== "tags" && options.every(({ name }) => /^\d$/.test(name));
  const keys = (option, index) => [...(type === "boolean" ? option.id[0] : ""), digits ? option.name : `${index + 1}`];
  return new Map([...options.map((option, index) => [option, keys(option, index)]), ...(type === "tags" ? [[NONE, ["0"]]] : [])]);
}

const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_/-]+/g, " ").trim();

/** A function from a query to the options that have all its words, the best match first. */
function finder(options) {
  const index = options.map((option) => ({ option, name: plain(option.name), about: plain(option.description ?? "") }));
  return (typed) => {
    const query = plain(typed);
    const within = (text, before = "") => query.split(" ").every((word) => ` ${text}`.includes(before + word));
    const rank = ({ option, name, about }) =>
      [option.name === typed, name === query, name.startsWith(query), within(name, " "), within(name), within(`${name} ${about}`)].indexOf(true);
    const ranked = index.map((entry) => [rank(entry), entry.option]).filter(([place]) => place >= 0);
    return ranked.sort(([a], [b]) => a - b).map(([, option]) => option);
  };
}
