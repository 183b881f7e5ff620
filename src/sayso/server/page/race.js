import { count, duration, el, fill, scroller, stopwatch, table } from "./dom.js";
import { draftFields } from "./draft.js";
import { tool } from "./form.js";
import { events } from "./server.js";
import { pretty } from "./snippets.js";

const WAYS = {
  free: ["Writing freely", "Token by token, unchecked"],
  constrained: ["Writing to schema", "Token by token, masked"],
  decide: ["Deciding", "Every field at once"],
};

export default {
  id: "race",
  title: "Race",
  offered: (setup) => setup.models.some((model) => model.writes),
  mount(context) {
    const { body, ...draft } = draftFields(context);
    const output = el("section.output", { "aria-label": "The race" });
    const verdict = el("div.card.verdict");

    function reset(message) {
      const lanes = Object.fromEntries(Object.keys(WAYS).map((way) => [way, lane(way)]));
      fill(verdict, el("p", message));
      fill(output, verdict, el("div.lanes", Object.values(lanes).map(({ node }) => node)));
      return lanes;
    }

    async function run(request, signal) {
      const lanes = reset("Caching each way's prompt, off the clock.");
      let stop = () => {};
      try {
        for await (const event of events(request.path, request.body, signal)) {
          if (event.type === "started") {
            fill(verdict, el("p", "The ways run one after another, so that each has the whole machine."));
            stop = stopwatch(lanes[event.way].timer);
          } else if (event.type === "text") {
            lanes[event.way].text.append(event.text);
          } else if (event.type === "finished") {
            stop();
            finish(lanes[event.way], event);
          } else {
            compare(event, lanes, verdict);
          }
        }
      } catch (error) {
        fill(verdict, el("p", "The race did not finish."));
        for (const each of Object.values(lanes)) if (!each.facts.firstChild) abandon(each);
        throw error;
      } finally {
        stop();
      }
    }

    reset("One model answers the same schema in three ways. Press Race to time them.");
    const request = () => ({ path: "compare", body: body(), streams: true });
    return tool({ ...draft, action: "Race", request, run, output });
  },
};

function lane(way) {
  const [timer, facts] = [el("b.timer", "–"), el("div.facts")];
  const text = el("pre.code", { tabindex: 0, role: "group", "aria-label": `Output of: ${WAYS[way][0]}` });
  const node = el(`article.card.lane.${way}`, el("h2", WAYS[way][0]), el("p.note", WAYS[way][1]), timer, text, facts);
  return { node, timer, text, facts };
}

function finish({ timer, facts }, end) {
  timer.textContent = duration(end.milliseconds);
  const fault = end.cut ? "cut short" : end.parsed ? "breaks the schema" : "not JSON";
  const badge = end.matches_schema ? el("span.badge.good", "fits the schema") : el("span.badge.bad", fault);
  fill(
    facts,
    el("div.heading", el("span.note", count(end.forward_passes, "pass", "passes")), badge),
    end.problem && el("p.note", end.problem),
  );
}

function abandon({ node, timer, facts }) {
  const began = timer.textContent !== "–";
  node.classList.add("abandoned");
  fill(facts, el("div.heading", el("span.note", began && `after ${timer.textContent}`), el("span.badge.bad", began ? "stopped" : "not run")));
  timer.textContent = "–";
}

function compare({ ways, notices }, lanes, verdict) {
  const ratio = ways.constrained.milliseconds / ways.decide.milliseconds;
  const speed = ratio >= 1 ? `${ratio.toFixed(1)}× as fast as` : `${(1 / ratio).toFixed(1)}× as slow as`;
  // A way that gave no allowed answer to a field differs on it too.
  const given = (way, name) => (Object.hasOwn(ways[way].values, name) ? pretty(ways[way].values[name]) : null);
  const differs = (way, name) => given(way, name) !== given("decide", name);
  const all = Object.keys(WAYS);
  const names = Object.keys(ways.decide.values).filter((name) => all.some((way) => differs(way, name)));
  fill(
    verdict,
    el("h2", `Deciding was ${speed} writing to the schema.`),
    el("p", names.length ? `The ways differ on ${count(names.length, "field")}.` : "All three give the same answers."),
  );
  verdict.after(...notices.map((notice) => el("p.notice", notice)));
  if (!names.length) return;

  function cell(way, name) {
    const value = written(ways[way].text).get(name);
    const text = value === undefined ? "no answer" : pretty(value);
    const refused = value !== undefined && given(way, name) === null;
    return [el(differs(way, name) ? "mark.unsure" : "span", text), refused && el("span.note", " not allowed")];
  }

  for (const way of all) {
    const own = names.filter((name) => differs(way, name)).length;
    if (own) lanes[way].facts.append(el("p.differs", `Differs from deciding on ${count(own, "field")}`));
  }
  const rows = names.map((name) => [el("code", name), ...all.map((way) => cell(way, name))]);
  const columns = ["Field", ...all.map((way) => WAYS[way][0])];
  verdict.parentNode.append(el("article.card.differences", scroller("Where they differ", table(columns, rows))));
}

/** The fields in a way's text, as it wrote them. */
function written(text) {
  try {
    return new Map(Object.entries(JSON.parse(text.trim().replace(/^```(?:json)?|```$/g, ""))));
  } catch {
    return new Map();
  }
}
