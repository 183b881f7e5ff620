// The state and schema being edited. Every tool that uses them shows the same draft.

import { codeBox } from "./code-box.js";
import { el, field, fill, options } from "./dom.js";
import { keep, kept } from "./kept.js";
import { pretty } from "./snippets.js";

// Model-written examples.
const SAMPLES = {
  "support-triage":
    "My parcel was due on Monday and the tracking page has not moved since. " +
    "It is a birthday present, so I need it by Friday. Could you find out where it is?",
  "fraud-review":
    "The account's email and phone number were changed at 03:12 from a new device in another country. " +
    "Nine minutes later it sent $4,900 to a new payee. Its usual payments are under $80.",
  "code-security":
    'name = request.args["name"]\ncursor.execute("SELECT * FROM users WHERE name = \'" + name + "\'")',
  "categories-255": "Wireless over-ear headphones with noise cancelling and a 30-hour battery.",
};

// `preset` names the schema that is shown. Editing a preset adds one to `own`, so none is ever overwritten.
const draft = kept("draft", { state: "", preset: null, own: [], model: null });
const ownName = (index) => (index ? `Your own ${index + 1}` : "Your own");
const ownIndex = () => draft.own.findIndex((_, index) => ownName(index) === draft.preset);

export function draftFields({ setup, model }) {
  const fitted = setup.models.filter((each) => each.schema).map((each) => [`${each.name} (fitted)`, each.schema]);
  const schemas = new Map([...Object.entries(setup.presets), ...fitted]);
  const state = el("textarea", { rows: 5, oninput: () => change({ state: state.value }) });
  const schema = codeBox();
  const preset = el("select", { "aria-label": "Preset" });
  const change = (changes) => keep("draft", Object.assign(draft, changes));

  function choose(name) {
    const untouched = !draft.state.trim() || Object.values(SAMPLES).includes(draft.state);
    change({ preset: name, state: (untouched && SAMPLES[name]) || draft.state });
  }

  function listPresets() {
    fill(preset, options([...schemas.keys(), ...draft.own.map((_, index) => ownName(index))]));
    preset.value = draft.preset;
  }

  function show() {
    if (draft.model !== model() && schemas.has(`${model()} (fitted)`)) choose(`${model()} (fitted)`);
    if (!schemas.has(draft.preset) && ownIndex() < 0) choose(schemas.keys().next().value);
    change({ model: model() });
    state.value = draft.state;
    schema.set(draft.own[ownIndex()] ?? pretty(schemas.get(draft.preset), { width: 72 }));
    listPresets();
  }

  preset.addEventListener("input", () => {
    choose(preset.value);
    show();
  });
  schema.area.addEventListener("input", () => {
    const index = ownIndex() < 0 ? draft.own.length : ownIndex();
    draft.own[index] = schema.area.value;
    change({ preset: ownName(index) });
    listPresets();
  });

  function body() {
    if (!draft.state.trim()) throw new Error("There is no state. Type the text that the questions are about.");
    const named = Object.hasOwn(setup.presets, draft.preset);
    return { model: model(), state: draft.state, schema: named ? draft.preset : schemaText(schema) };
  }

  const fields = [field("State", state), field("Schema", schema.area, preset, schema.node)];
  return { fields, show, body, markFault: schema.markFault };
}

/** It is sent as typed, so that the server can say on which line a fault is. */
export function schemaText({ area }) {
  if (!area.value.includes(":")) throw new Error("There is no schema. Type one as JSON or YAML.");
  return area.value;
}
