import { card, costs } from "./decide.js";
import { el, empty, field } from "./dom.js";
import { schemaBox, schemaData } from "./draft.js";
import { showAnswer, tool } from "./form.js";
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
  mount({ model }) {
    const state = el("textarea", { rows: 5 }, STATE);
    const schema = schemaBox(pretty(SCHEMA, { width: 76 }));
    const output = el(
      "section.output",
      { "aria-label": "Extracted values" },
      empty("Nested JSON, side by side", "Press Extract to fill in the JSON Schema from the text."),
    );

    function request() {
      if (!state.value.trim()) throw new Error("There is no state. Type the text to extract from.");
      return { path: "extract", body: { model: model(), state: state.value, schema: schemaData(schema.value) } };
    }

    const fields = [field("State", state), field("Schema", schema)];
    return { node: tool({ fields, action: "Extract", request, run: showAnswer(output, extraction), output }) };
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
  const named = (option) => (typeof option === "string" ? option : JSON.stringify(option));
  const labels = kind === "labels" && value ? value.map(named) : undefined;
  const node = card(name, absent ? { ...answer, probabilities: null } : answer, labels);
  const parts = [
    absent ? el("p.null", "absent") : kind === "open" && !failed && el("p.code", JSON.stringify(value)),
    kind === "open" && probability !== null && el("p.note", `${(100 * probability).toFixed(1)}% that this is right`),
    presence !== null && el("p.note", `${(100 * presence).toFixed(1)}% that the text gives it`),
    reason && el("p.note", reason),
  ];
  node.append(...parts.filter(Boolean));
  return node;
}
