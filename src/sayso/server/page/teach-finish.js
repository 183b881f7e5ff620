// Saving the model, labelling the whole file, and what comes of it.

import { button, count, el, fill, meter, percent, redraws, table } from "./dom.js";
import { call, json } from "./server.js";
import { promiseText } from "./teach-progress.js";
import { saves } from "./teach-saves.js";
import { on, refresh, session } from "./teach-session.js";

const baseName = (path) => path.split(/[\\/]/).pop();
const isRunning = (finish) => ["fitting", "labelling"].includes(finish?.stage);

export function finishView(open, label) {
  const [body, figures, alert] = [el("div.stack"), el("div.stack.tight"), el("p.alert", { role: "alert" })];
  const node = el("div.stack.page.narrow", alert, body);
  const draw = redraws(body);
  let promise = true;

  const attempt = (work) => async () => {
    fill(alert);
    await work().catch((error) => fill(alert, error.message));
  };

  const finish = (refit) =>
    attempt(async () => {
      if (saves.waiting.length) throw new Error("Some labels are not saved yet. Finish once they are.");
      await json("teach/finish", { promise: promise || session.status.may_stop, refit });
      await refresh();
    });

  const download = (name, path) =>
    attempt(async () => {
      const href = URL.createObjectURL(await (await call(`teach/files/${name}`)).blob());
      el("a", { href, download: baseName(path) }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    });

  function ready({ input, rows, folder, labelled, may_stop, fields, doubts, finish: last }) {
    const lacking = [...new Set(fields.filter((each) => each.asked && !each.promised).map(({ field }) => field))];
    const way = (value, title, about) =>
      el("label.way", el("input", { type: "radio", name: "promise", checked: promise === value, onchange: () => (promise = value) }), el("span", title, el("span.note", about)));
    const action = { stopped: "Carry on", failed: "Try again", done: "Finish again" }[last?.stage] ?? "Finish";
    return el(
      "div.card.stack",
      el("h2.large", last?.stage === "done" ? "After more labels" : may_stop ? "Ready to finish" : "The promise does not hold yet"),
      el("p", "Finishing saves the model to ", el("code", folder), `, and labels all ${count(rows, "row")} of ${input} in a new file. Your own labels take the place of the model's.`),
      may_stop
        ? el("p.null", promiseText(session.status), " You can then review the texts that it abstains on.")
        : el(
            "div.stack.tight",
            { role: "radiogroup", "aria-label": "Without a promise" },
            way(true, "Keep to the promise", `${lacking.join(", ") || "Every field"} will abstain on every text, until there are enough labels.`),
            way(false, "Answer every text", "No field abstains, and nothing is promised."),
          ),
      doubts > 0 && el("p.note", `The model doubts ${count(doubts, "label")} of yours. `, button("link", () => open("doubts"), "Check first")),
      last?.stage === "stopped" && el("p.notice", "It was stopped. The rows that were answered are kept."),
      last?.error && el("p.alert", last.error),
      el(
        "div.actions",
        button(may_stop && last?.stage !== "done" ? "primary" : "secondary", finish(true), { disabled: !labelled }, action),
        !may_stop && button("link", () => open("label"), "Go on labelling"),
      ),
    );
  }

  function running({ stage }) {
    const stop = button("secondary", attempt(async () => (await json("teach/finish/stop", {}), refresh())), "Stop");
    const title = stage === "fitting" ? "Fitting the model" : `Labelling ${session.status.input}`;
    return el("div.card.stack", el("h2.large", title), figures, el("div.actions", stop, el("span.note", "It goes on if you close this page.")));
  }

  function measure({ stage, done, total: known, seconds_left }) {
    const total = known ?? (stage === "labelling" ? session.status.rows : null);
    const left = seconds_left === null ? "" : `, about ${seconds_left < 90 ? count(Math.ceil(seconds_left), "second") : count(Math.round(seconds_left / 60), "minute")} left`;
    const text = total ? `${done.toLocaleString("en")} of ${total.toLocaleString("en")}${left}` : "Reading your labels…";
    const values = { role: "progressbar", "aria-label": "Progress", "aria-valuemax": total, "aria-valuenow": total ? done : null };
    fill(figures, el("div", values, meter(total ? done / total : 0)), el("p.note", text));
  }

  function results({ folder, output, report, abstained, fields, warnings, command }) {
    const file = (title, name, path) =>
      path && el("li", el("span", title, el("code.note", path)), name && button("quiet", download(name, path), { "aria-label": `Download: ${title}` }, "Download"));
    return [
      el(
        "div.card.stack",
        el("h2.large", "Finished"),
        warnings.map((warning) => el("p.notice", warning)),
        table(["Field", { name: "Answered", number: true }], fields.map(({ name, answered }) => [el("code", name), percent(answered)])),
        el(
          "ul.files",
          file("The labelled file", "output", output),
          file("The report", "report", report),
          file("Your labels", "labels", session.status.labels_file),
          file("The model", null, folder),
        ),
        el("div.stack.tight", el("p.note", "To label another file:"), el("pre.code", command)),
      ),
      el(
        "div.card.stack",
        el("h2", abstained ? `The model abstained on ${count(abstained, "text")}` : "No text is left to review"),
        el("p.null", "Labels that you give now can be written into the file, without running the model again."),
        el(
          "div.actions",
          abstained > 0 && button("primary", () => label.openSource("abstained"), "Review them"),
          button("secondary", finish(false), "Write in my new labels"),
        ),
      ),
    ];
  }

  function show() {
    if (!node.checkVisibility()) return;
    const { finish: last, labelled, may_stop, doubts, fields } = session.status;
    const focused = body.contains(document.activeElement);
    if (isRunning(last)) {
      draw(last.stage, () => running(last));
      measure(last);
    } else {
      const promised = fields.map((each) => each.promised);
      draw([last, labelled > 0, may_stop, doubts, promised], () => [last?.stage === "done" && results(last), ready(session.status)]);
    }
    if (focused && !body.contains(document.activeElement)) Object.assign(body.querySelector("h2"), { tabIndex: -1 }).focus();
  }

  on("status", show);
  return { id: "finish", title: "Finish", node, show };
}
