// How well the model does so far, and when to stop.

import { button, count, el, empty, fill, meter, percent, redraws, scroller, stat, table } from "./dom.js";
import { curve, sparkline } from "./teach-curve.js";
import { fieldNamed, on, optionName, session } from "./teach-session.js";

const GLANCED = 4; // fields

const title = ({ field, option }) => (option === null ? field : `${field}: ${optionName(fieldNamed(field), option)}`);
const share = (value) => (value === null ? "–" : percent(value, 0));

/** Such as "2.5%". */
const rate = (value) => `${Number((100 * value).toPrecision(3))}%`;

export function promiseText({ max_error, confidence, fields }) {
  const errors = max_error !== null && `at most ${rate(max_error)} of answers are wrong`;
  const recalls = (!errors || fields.some((each) => each.recalls.length)) && "recall is as high as you asked";
  const promise = [errors, recalls].filter(Boolean).join(", and ");
  const parts = fields.reduce((sum, each) => sum + each.recalls.length + (errors ? 1 : 0), 0);
  if (parts === 1) return `The promise, with ${rate(confidence)} confidence: ${promise}.`;
  const each = recalls ? "each question and each part of the promise" : "each question";
  return `The promise: ${promise}. The ${rate(confidence)} confidence is for ${each} on its own, not for all together.`;
}

function headline({ may_stop, more_labels, fields }) {
  if (may_stop) return "You can stop: the promise holds";
  if (fields.some((each) => each.waits_for && !each.promised)) return "Label the skipped texts, so that recall can be tested";
  if (more_labels) return `About ${count(more_labels, "more label")} to go`;
  const lacking = fields.filter((each) => each.asked && !each.promised);
  if (lacking.some((each) => each.next_test === null)) return "Too few texts are left to test the promise";
  if (!lacking.length) return "Label a few texts, and it starts to learn";
  return `The promise is next tested in about ${count(Math.min(...lacking.map((each) => each.next_test)), "label")}`;
}

/** How far along the labelling is, as far as anyone can tell. */
function done({ may_stop, more_labels, labelled, fields }) {
  const least = Math.max(0, ...fields.filter((each) => !each.promised).map((each) => each.next_test ?? 0));
  return may_stop ? 1 : (more_labels || least) && labelled / (labelled + (more_labels || least));
}

function standing({ asked, promised, answered, forecast }) {
  if (promised) return el("span.badge.good", `answers ${share(answered)}`);
  return el("span.badge", !asked ? "no promise" : forecast ? `${count(forecast.more_labels, "label")} to go` : "no promise yet");
}

/** A few lines beside the text. Fields that still need labels come first. */
export function glance(open) {
  const [head, lines] = [el("h2"), el("div.lines")];
  const finish = button("primary", () => open("finish"), "Finish");
  const more = button("link", () => open("progress"), "Details");
  const [bar, working, promise] = [el("div"), el("span.note.working"), el("p.note")];
  const [drawHead, drawLines] = [head, lines].map(redraws);
  const line = (each) => [el("span.name", title(each)), sparkline(each.curve), el("span.percent", each.accuracy !== null && `${share(each.accuracy)} right`), standing(each)];

  function draw() {
    const { status } = session;
    const fields = status.fields.toSorted((a, b) => a.promised - b.promised).slice(0, GLANCED);
    head.ariaLive = status.may_stop ? "polite" : "off";
    drawHead(headline(status), () => headline(status));
    drawLines(fields, () => fields.map(line));
    fill(bar, meter(done(status)));
    fill(promise, promiseText(status));
    fill(working, status.working && "learning…");
    fill(more, status.fields.length > GLANCED ? `See all ${status.fields.length}` : "Details");
    finish.hidden = !status.may_stop;
  }

  on("status", draw);
  draw();
  return el("section.card.glance", { "aria-label": "Progress so far" }, el("div", el("div.heading", head, working, more, finish), promise), bar, lines);
}

export function progressView(open, label) {
  const [top, cards] = [el("div.stack"), el("div.progress")];
  const node = el("div.stack.page", top, cards);
  const drawTop = redraws(top);
  let drawCards = [];

  function show() {
    if (!node.checkVisibility()) return;
    const { fields, labelled, skipped, left, may_stop, notes } = session.status;
    drawTop([headline(session.status), labelled, skipped, left, notes, fields.length], summary);
    if (drawCards.length !== fields.length) {
      drawCards = [...fill(cards, fields.map(() => el("article.card.stack"))).children].map(redraws);
    }
    fields.forEach((each, index) => drawCards[index](each, () => card(each)));

    function summary() {
      const next = may_stop ? button("primary", () => open("finish"), "Finish") : button("secondary", () => open("label"), "Go on labelling");
      return [
        el(
          "div.card.stack",
          el("div.heading", el("h2.large", headline(session.status)), next),
          meter(done(session.status)),
          el("p.null", promiseText(session.status), " To keep it, the model abstains where it is unsure. Every figure comes from random texts, whose suggestion you never saw."),
          el(
            "p.note",
            `${labelled.toLocaleString("en")} labelled · ${skipped.toLocaleString("en")} skipped · ${left.toLocaleString("en")} left `,
            (skipped > 0 || fields.some((each) => each.waits_for)) && button("link", () => label.openSource("incomplete"), "See the skipped"),
          ),
        ),
        notes.map((note) => el("p.note", note)),
        !fields.length && empty("No figures yet", "They come once the model has read your first labels."),
      ];
    }
  }

  on("status", show);
  return { id: "progress", title: "Progress", node, show };
}

function card(each) {
  const { accuracy, interval, tested, promised, answered, forecast, options, recalls, offers } = each;
  const name = (id) => (each.option === null ? optionName(fieldNamed(each.field), id) : id);
  const more = forecast?.more_labels ?? (promised ? 0 : null);
  const columns = ["Option", ...["Tested", "Recall", "Precision"].map((name) => ({ name, number: true }))];
  const rows = options.map((option) => [name(option.id), `${option.labels}`, share(option.recall), share(option.precision)]);
  return [
    el("div.heading", el("h2.name", title(each)), el("span.note", count(each.labels, "label")), promised && el("span.badge.good", "promise holds")),
    el("p", each.summary),
    el(
      "div.figures",
      stat(share(accuracy), interval ? `right on ${tested} texts; likely ${Math.floor(100 * interval[0])}–${Math.ceil(100 * interval[1])}%` : "right; none tested yet"),
      stat(share(promised ? answered : (forecast?.answered ?? null)), promised ? "answered within the promise" : "could be answered within the promise"),
      stat(more === null ? "–" : more.toLocaleString("en"), promised && more ? "more labels, to answer more" : "more labels needed"),
    ),
    each.curve.length > 1 && curve(each.curve),
    recalls.map(({ id, min_recall, cases, cases_needed }) =>
      el("p.note", `To show a recall of ${rate(min_recall)} for ${name(id)}, the test needs at least ${count(cases_needed, "case")}. It has ${cases}.`),
    ),
    offers.length > 0 &&
      el("p.note", "A looser promise needs less. ", offers.map((offer) => [el("code", `--max-error ${offer.max_error}`), ` could answer ${share(offer.answered)}. `])),
    rows.length > 0 && scroller(`Each option of ${title(each)}`, table(columns, rows)),
  ];
}
