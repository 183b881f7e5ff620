// The state and schema being edited. Every tool that uses them shows the same draft.

import { el, field, fill, options } from "./dom.js";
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
const EDITED = "Your own";

let draft = null;

export const schemaBox = (text) =>
  el("textarea.code", { rows: 16, spellcheck: "false", autocapitalize: "off", wrap: "off" }, text);

export function draftFields({ setup, model }) {
  const fitted = setup.models.filter((each) => each.schema).map((each) => [`${each.name} (fitted)`, each.schema]);
  const schemas = new Map([...Object.entries(setup.presets), ...fitted]);
  const state = el("textarea", { rows: 5, oninput: () => (draft.state = state.value) });
  const schema = schemaBox();
  const preset = el("select", { "aria-label": "Preset" });

  function choose(name) {
    const untouched = !draft.state.trim() || Object.values(SAMPLES).includes(draft.state);
    if (untouched) draft.state = SAMPLES[name] ?? draft.state;
    draft.preset = name;
    draft.schema = name === EDITED ? draft.edited : pretty(schemas.get(name), { width: 76 });
  }

  function listPresets() {
    fill(preset, options([...schemas.keys(), ...(draft.edited === null ? [] : [EDITED])]));
    preset.value = draft.preset;
  }

  function show() {
    if (draft.model !== model() && schemas.has(`${model()} (fitted)`)) choose(`${model()} (fitted)`);
    draft.model = model();
    state.value = draft.state;
    schema.value = draft.schema;
    listPresets();
  }

  preset.addEventListener("change", () => {
    choose(preset.value);
    show();
  });
  schema.addEventListener("input", () => {
    Object.assign(draft, { preset: EDITED, schema: schema.value, edited: schema.value });
    listPresets();
  });
  if (draft === null) {
    draft = { state: "", edited: null };
    choose(schemas.keys().next().value);
  }

  function body() {
    if (!draft.state.trim()) throw new Error("There is no state. Type the text that the questions are about.");
    const named = Object.hasOwn(setup.presets, draft.preset);
    return { model: model(), state: draft.state, schema: named ? draft.preset : schemaData(draft.schema) };
  }

  return { fields: [field("State", state), field("Schema", schema, preset)], show, body };
}

/** Data reads better in a copied request, but is sent only if parsing loses nothing, such as a repeated key. */
export function schemaData(text) {
  if (!text.trimStart().startsWith("{")) throw new Error("The schema must be a JSON object. Start from a preset.");
  try {
    const data = JSON.parse(text);
    return JSON.stringify(data).replace(/\s/g, "") === text.replace(/\s/g, "") ? data : text;
  } catch {
    return text; // The server says on which line the fault is.
  }
}
