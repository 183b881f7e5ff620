import { codeBox } from "./code-box.js";
import { card, costs } from "./decide.js";
import { el, empty, field, percent } from "./dom.js";
import { schemaText } from "./draft.js";
import { showAnswer, tool } from "./form.js";
import { keptControl } from "./kept.js";
import { markedText } from "./marks.js";
import { pretty } from "./snippets.js";

// A model-written example.
const STATE =
  "Hello, I ordered a desk lamp on 3 March 2025 (order KL-48213) and paid $39.90. " +
  "It arrived with a cracked base. Could you send a new one? Thanks, Maria Olsen";
const SCHEMA = {
  type: "object",
  properties: {
    name: { type: "string", maxLength: 60, description: "The customer's full name" },
    phone: { type: ["string", "null"], maxLength: 20, description: "The customer's phone number" },
    order: {
      type: "object",
      properties: {
        number: { type: "string", pattern: "^[A-Z]{2}-[0-9]{5}$" },
        date: { type: "string", format: "date" },
        total: { type: "number", minimum: 0, maximum: 100000 },
      },
      required: ["number", "date", "total"],
    },
    problem: { enum: ["damaged", "late", "wrong item"], description: "What went wrong" },
  },
  required: ["name", "phone", "order", "problem"],
};

export default {
  id: "extract",
  title: "Extract",
  mount({ setup, model }) {
    const state = keptControl("extract.state", el("textarea", { rows: 5 }, STATE));
    const schema = codeBox(pretty(SCHEMA, { width: 72 }));
    schema.set(keptControl("extract.schema", schema.area).value);
    const { usual, most } = setup.max_tokens;
    const budget = keptControl("extract.budget", el("input", { type: "number", min: 1, max: most, value: usual }));
    const output = el(
      "section.output",
      { "aria-label": "Extracted values" },
      empty("Nested JSON, side by side", "Press Extract to fill in the JSON Schema from the text."),
    );

    function request() {
      if (!state.value.trim()) throw new Error("There is no state. Type the text to extract from.");
      const body = { model: model(), state: state.value, schema: schemaText(schema) };
      const tokens = budget.valueAsNumber || usual;
      return { path: "extract", body: tokens === usual ? body : { ...body, max_tokens: tokens } };
    }

    const limit = el("label.inline", { title: "The most tokens for each open value" }, "max_tokens", budget);
    const fields = [field("State", state), field("Schema", schema.area, limit, schema.node)];
    return tool({ fields, action: "Extract", request, run: showAnswer(output, extraction), output, markFault: schema.markFault });
  },
};

function extraction({ values, answers, fallback, notes, timing, usage }, { state }) {
  const fields = Object.entries(answers);
  return [
    costs(fields.length, timing, usage),
    [fallback, ...notes].filter(Boolean).map((text) => el("p.note", text)),
    markedText(state, answers),
    el("pre.code.values", { tabindex: 0 }, pretty(values)),
    el("div.cards", fields.map(([name, answer]) => described(name, answer))),
  ];
}

function described(name, answer) {
  const { kind, value, probability, presence, failed, reason } = answer;
  const absent = value === null && presence !== null && !failed;
  const named = (option) => (typeof option === "string" ? option : pretty(option));
  const labels = kind === "labels" && value ? value.map(named) : undefined;
  const node = card(name, absent ? { ...answer, probabilities: null } : answer, labels);
  const parts = [
    absent ? el("p.null", "absent") : kind === "open" && !failed && el("p.code", pretty(value)),
    kind === "open" && probability !== null && el("p.note", `${percent(probability)} that this is right`),
    presence !== null && el("p.note", `${percent(presence)} that the text gives it`),
    reason && el("p.note", reason),
  ];
  node.append(...parts.filter(Boolean));
  return node;
}
