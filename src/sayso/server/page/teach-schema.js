// Writing the schema or changing it, beside what the untaught model makes of it on a few texts.

import { codeBox } from "./code-box.js";
import { button, confirmed, count, el, field, fill, percent } from "./dom.js";
import { keep, kept } from "./kept.js";
import { json } from "./server.js";
import { described, draftOf, fieldForm, newField } from "./teach-fields.js";
import { answerText, on, own, refresh, session } from "./teach-session.js";
import { rowText } from "./teach-text.js";

const TRIED = 5; // texts

export function schemaView(open) {
  const storageName = `schema for ${session.status.labels_file}`;
  const saved = () => ({ revision: session.schema.revision, fields: session.schema.fields.map(draftOf) });
  let draft = kept(storageName) ?? saved();
  let base = JSON.stringify(saved());
  let [start, tried, working] = [0, null, false];

  const [intro, forms, samples] = [el("div.stack"), el("div.stack"), el("div.stack")];
  const [alert, status] = [el("p.alert", { role: "alert" }), el("span.status", { role: "status" })];
  const saveButton = button("primary", () => attempt(commit));
  const tryButton = button("secondary", () => attempt(sample), { title: "Ctrl+Enter" }, "Try it");
  const discardButton = button("quiet", discard);
  const pasted = codeBox("", 10);
  const paste = el(
    "details.card",
    el("summary", "Paste YAML or JSON"),
    el("div.stack", field("Schema", pasted.area, null, pasted.node), el("div.actions", button("secondary", () => attempt(readPasted), "Use it"))),
  );
  const footer = el("div.stack.tight.footer", alert, el("div.actions", saveButton, tryButton, status, discardButton));
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && draft.fields.length && attempt(sample);
  const others = button("link", () => attempt(() => sample(start + TRIED)), "Other texts");
  const node = el(
    "div.editor",
    el("div.stack", { oninput: changed, onkeydown }, intro, forms, paste, footer),
    el("section.stack", { "aria-label": "Some of your texts" }, el("div.heading", el("h2", "Some of your texts"), others), samples),
  );

  const isEdited = () => JSON.stringify(draft) !== base;
  const payload = () => draft.fields.map(described);

  function changed() {
    keep(storageName, isEdited() ? draft : null);
    const first = session.schema.revision === null;
    fill(saveButton, first ? "Start labelling" : "Save changes").disabled = !isEdited() || !draft.fields.length;
    fill(discardButton, first ? "Start over" : "Discard changes").hidden = !isEdited();
    tryButton.disabled = !draft.fields.length;
    footer.lastChild.hidden = first && !draft.fields.length;
    samples.classList.toggle("old", tried !== null && tried !== JSON.stringify(payload()));
  }

  function draw() {
    const form = (each) => fieldForm(each, { changed, remove: () => remove(each) });
    fill(intro, introduction());
    fill(forms, draft.fields.map(form), draft.fields.length > 0 && button("secondary", add, "Add a field"));
    changed();
  }

  function introduction() {
    if (draft.revision !== session.schema.revision) {
      return el("p.notice", "The schema was changed elsewhere since you began this edit. Discard yours to see it.");
    }
    if (draft.fields.length) {
      return el("p.null", draft.revision ? "Add, reword or rename whatever you like. Your labels are kept." : "Try the questions on your texts. You can still change them later.");
    }
    const starter = (name, about, onclick) => button("starter", onclick, el("b", name), el("span.note", about));
    return [
      el("div", el("h2.large", "What do you want to know about each text?"), el("p.null", "Write your own questions, or start from some and edit them.")),
      el(
        "div.starters",
        starter("Write my own", "Begin with one empty question.", add),
        session.schema.starters.map(({ name, description, fields }) => starter(name, `${description} ${count(fields.length, "field")}.`, () => replace(fields))),
      ),
    ];
  }

  function add() {
    draft.fields.push(newField());
    draw();
    forms.querySelector("fieldset:last-of-type input").focus();
  }

  function remove(each) {
    draft.fields = draft.fields.filter((other) => other !== each);
    draw();
    (forms.lastChild ?? intro.querySelector("button"))?.focus();
  }

  function replace(fields) {
    draft.fields = fields.map(draftOf);
    draw();
    forms.querySelector("input").focus();
  }

  async function discard() {
    if (!(await confirmed("Discard your changes?", null, "Discard"))) return;
    reset();
    node.querySelector("input, button").focus();
  }

  function reset() {
    [draft, base] = [saved(), JSON.stringify(saved())];
    fill(alert);
    draw();
  }

  async function attempt(work) {
    if (working) return;
    working = true;
    fill(alert);
    try {
      await work();
    } catch (error) {
      fill(alert, error.message);
      pasted.markFault(error);
    }
    working = samples.ariaBusy = null;
    fill(status);
  }

  async function readPasted() {
    const { fields } = await json("teach/schema/read", { text: pasted.area.value });
    if (isEdited() && !(await confirmed("Replace the fields that you have edited?", null, "Replace"))) return;
    paste.open = false;
    replace(fields);
  }

  async function commit() {
    const body = { revision: draft.revision, fields: payload() };
    const { notes } = await json("teach/schema", { ...body, dry_run: true });
    if (notes.length && !(await confirmed("Save these changes?", notes.map((note) => el("p", note)), "Save"))) return;
    await json("teach/schema", { ...body, dry_run: false });
    await refresh();
    reset();
    open("label");
  }

  /** With no fields, it only shows the texts. */
  async function sample(from = start, fields = from === start || tried ? payload() : []) {
    fill(status, fields.length > 0 && "Reading the texts…");
    samples.ariaBusy = "true";
    const found = await json("teach/schema/try", { fields, start: from, count: TRIED });
    if (!found.rows.length && from) return sample(0, fields);
    [start, tried] = [from, fields.length ? JSON.stringify(fields) : null];
    fill(samples, tried && el("p.note", "The model's answers before any teaching."), found.rows.map((row) => sampleCard(row, found.fields)));
    changed();
    if (tried && samples.getBoundingClientRect().top > forms.getBoundingClientRect().bottom) samples.scrollIntoView();
  }

  on("schema", () => {
    if (!isEdited()) return reset();
    base = JSON.stringify(saved());
    draw();
  });

  function show() {
    if (!forms.firstChild && !intro.firstChild) draw();
    if (!samples.firstChild) sample(0, []).catch((error) => fill(alert, error.message)).finally(() => (samples.ariaBusy = null));
  }

  return { id: "schema", title: "Schema", node, show };
}

function sampleCard(row, fields) {
  const answers = fields.flatMap((field) => {
    const { answer, probabilities } = own(row.suggestion, field.name) ?? {};
    const p = Array.isArray(answer) ? undefined : own(probabilities, answer);
    return answer === undefined ? [] : el("li", el("span.note", field.name), el("b", answerText(field, answer)), p !== undefined && el("span.note", percent(p, 0)));
  });
  return el("article.card.stack.tight", el("div.scroll.passage", rowText(row)), answers.length > 0 && el("ul.tried", answers));
}
