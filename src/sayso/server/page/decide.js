import { count, duration, el, empty, stat } from "./dom.js";
import { draftFields } from "./draft.js";
import { showAnswer, tool } from "./form.js";

const SHOWN = 6;

export default {
  id: "decide",
  title: "Decide",
  mount(context) {
    const { fields, show, body } = draftFields(context);
    const output = el(
      "section.output",
      { "aria-label": "Answers" },
      empty("Every field, in one pass", "Press Decide to see how likely the model finds each allowed answer."),
    );

    const request = () => ({ path: "decide", body: body() });
    return { node: tool({ fields, action: "Decide", request, run: showAnswer(output, decision), output }), show };
  },
};

function decision({ answers, timing, usage }) {
  const fields = Object.entries(answers);
  const raw = fields.some(([, answer]) => !answer.calibrated);
  return [
    costs(fields.length, timing, usage),
    el("div.cards", fields.map(([name, answer]) => card(name, answer, Array.isArray(answer.value) ? answer.value.map(String) : undefined))),
    raw && el("p.note", "Unless marked calibrated, these are raw probabilities. Calibrate them with ", el("code", "sayso fit"), "."),
  ];
}

export function costs(fields, timing, usage) {
  return el(
    "div.stats",
    stat(duration(timing.total_ms), `for ${count(fields, "field")}`),
    stat(`${usage.forward_passes}`, usage.forward_passes === 1 ? "forward pass" : "forward passes"),
    stat(usage.tokens_run.toLocaleString("en"), `tokens run, ${usage.tokens_cached.toLocaleString("en")} cached`),
  );
}

/** `labels` are the chosen options, where there can be several. */
export function card(name, answer, labels) {
  const options = Object.entries(answer.probabilities ?? {}).map(([key, p]) => ({ label: answer.levels?.[key] ?? key, p }));
  const chosen = options.find(({ p }) => p === answer.probability);
  const ranked = answer.levels ? options : options.sort((a, b) => b.p - a.p);
  const shown = answer.levels || ranked.length <= SHOWN + 1 ? ranked.length : SHOWN;
  const bars = (some) => el("ul.bars", some.map((option) => bar(option, labels?.includes(option.label) ?? option === chosen)));
  const rest = ranked.slice(shown);
  return el(
    "article.card",
    el(
      "div.heading",
      el("h2.name", name),
      answer.calibrated && el("span.badge.good", "calibrated"),
      answer.abstained && el("span.badge.bad", "abstained"),
      answer.overruled && el("span.badge", "changed by a rule"),
    ),
    shown > 0 && bars(ranked.slice(0, shown)),
    rest.length > 0 && el("details", el("summary", `${count(rest.length, "more option")}`), bars(rest)),
  );
}

function bar({ label, p }, chosen) {
  const level = el("span.level");
  level.style.width = `${100 * p}%`;
  const percent = p < 0.0005 ? "<0.1" : p >= 0.9995 && p < 1 ? ">99.9" : (100 * p).toFixed(1);
  const track = el("span.track", { "aria-hidden": "true" }, level);
  return el(chosen ? "li.chosen" : "li", el("span.label", label), el("span.percent", `${percent}%`), track);
}
