import { count, duration, el, empty, meter, percent, stat } from "./dom.js";
import { draftFields } from "./draft.js";
import { showAnswer, tool } from "./form.js";

const SHOWN = 6;
const LONGEST_SCALE = 21;

export default {
  id: "decide",
  title: "Decide",
  mount(context) {
    const { body, ...draft } = draftFields(context);
    const output = el(
      "section.output",
      { "aria-label": "Answers" },
      empty("Every field, in one pass", "Press Decide to see how likely the model finds each allowed answer."),
    );

    const request = () => ({ path: "decide", body: body() });
    return tool({ ...draft, action: "Decide", request, run: showAnswer(output, decision), output });
  },
};

function decision({ answers, timing, usage, unfamiliar, notices = [] }) {
  const fields = Object.entries(answers);
  const raw = fields.some(([, answer]) => !answer.calibrated);
  return [
    costs(fields.length, timing, usage),
    unfamiliar && el("p.notice", "This text is unlike those that the model was fitted on."),
    notices.map((notice) => el("p.notice", notice)),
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
  const scale = scaleKeys(answer);
  const keys = scale ?? Object.keys(answer.probabilities ?? {});
  const options = keys.map((key) => ({ label: answer.levels?.[key] ?? key, p: answer.probabilities[key] }));
  const chosen = options.find(({ p }) => p === answer.probability);
  const ranked = scale ? options : options.sort((a, b) => b.p - a.p);
  const shown = scale || ranked.length <= SHOWN + 1 ? ranked.length : SHOWN;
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

/** The options from lowest to highest, if they are levels or numbers, and few enough to take in. */
function scaleKeys({ probabilities, levels, order }) {
  const keys = order ?? Object.keys(probabilities ?? {});
  if (!probabilities || keys.length > LONGEST_SCALE) return null;
  if (levels || order) return keys;
  return keys.every((key) => /^-?\d+(\.\d+)?$/.test(key)) ? keys.sort((a, b) => a - b) : null;
}

const bar = ({ label, p }, chosen) =>
  el(chosen ? "li.chosen" : "li", el("span.label", label), el("span.percent", percent(p)), meter(p));
