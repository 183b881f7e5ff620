import { count, duration, el, fill, stopwatch } from "./dom.js";
import { draftFields } from "./draft.js";
import { tool } from "./form.js";
import { events } from "./server.js";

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
    const { fields, show, body } = draftFields(context);
    const output = el("section.output", { "aria-label": "The race" });
    const verdict = el("div.verdict");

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
            fill(verdict, summary(event));
          }
        }
      } catch (error) {
        fill(verdict, el("p", "The race did not finish."));
        throw error;
      } finally {
        stop();
      }
    }

    reset("One model answers the same schema in three ways. Press Race to time them.");
    const request = () => ({ path: "compare", body: body(), streams: true });
    return { node: tool({ fields, action: "Race", request, run, output }), show };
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

function summary({ ways, disagreements }) {
  const ratio = ways.constrained.milliseconds / ways.decide.milliseconds;
  const speed = ratio >= 1 ? `${ratio.toFixed(1)}× as fast as` : `${(1 / ratio).toFixed(1)}× as slow as`;
  const names = Object.keys(disagreements);
  return [
    el("h2", `Deciding was ${speed} writing to the schema.`),
    el("p", names.length ? `The ways disagree on ${names.join(", ")}.` : "Their allowed answers all agree."),
  ];
}
