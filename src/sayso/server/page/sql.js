import { count, el, empty, field, fill, options, stopwatch } from "./dom.js";
import { tool } from "./form.js";
import { events } from "./server.js";

const TAIL = 56;

export default {
  id: "sql",
  title: "SQL",
  offered: (setup) => setup.models.some((model) => model.writes),
  mount({ setup, model }) {
    if (!setup.databases.length) {
      const command = el("code", "sayso serve --db shop=shop.sqlite");
      return { node: empty("No database is being served", ["To ask questions of one, start with ", command, "."]) };
    }
    const database = el("select", { "aria-label": "Database" }, options(setup.databases));
    const question = el("textarea", { rows: 3, placeholder: "How many orders are there?" });
    const notes = el("textarea", { rows: 3, placeholder: "Prices are in cents." });
    const output = el(
      "section.output",
      { "aria-label": "The query and its rows" },
      empty("Only queries that compile", "Each token is checked against the database as the model writes it."),
    );

    function request() {
      const body = { model: model(), database: database.value, question: question.value };
      return { path: "ask", body: notes.value.trim() ? { ...body, notes: notes.value } : body };
    }

    async function run({ path, body }, signal) {
      const [timer, query, rows] = [el("span.note"), el("pre.code.query", "Writing…"), el("div")];
      const [list, tally] = [el("ol.rejections"), el("span.note", "none")];
      fill(
        output,
        el("article.card", el("div.heading", el("h2", "Query"), timer), query),
        rows,
        el("article.card", el("div.heading", el("h2", "Rejected on the way"), tally), list),
      );
      const stop = stopwatch(timer);
      try {
        for await (const event of events(path, { ...body, stream: true }, signal)) {
          if (event.type === "rejected") {
            list.append(rejection(event));
            tally.textContent = count(list.children.length, "token");
          } else {
            query.textContent = event.sql;
            fill(rows, table(event));
          }
        }
      } catch (error) {
        query.textContent = "No answer.";
        throw error;
      } finally {
        stop();
      }
    }

    const fields = [field("Question", question, database), field("Notes on the data (optional)", notes)];
    return { node: tool({ fields, action: "Ask", request, run, output }) };
  },
};

function rejection({ text, token, reason }) {
  const before = text.length > TAIL ? `…${text.slice(-TAIL)}` : text;
  return el("li", el("code", before, el("del", token || "(end)")), el("span.note", reason));
}

function table({ columns, rows, notices }) {
  const isNumber = (value) => ["number", "bigint"].includes(typeof value);
  const numeric = columns.map((_, index) => rows.some((row) => isNumber(row[index])));
  const align = (index) => (numeric[index] ? ".number" : "");
  const spelled = (value) => (value?.hex === undefined ? `${value ?? "NULL"}` : `x'${value.hex}'`);
  const cell = (value, index) => el(`td${value === null ? ".null" : ""}${align(index)}`, spelled(value));
  return el(
    "article.card",
    el("div.heading", el("h2", "Rows"), el("span.note", count(rows.length, "row"))),
    el(
      "div.scroll",
      { tabindex: 0, role: "group", "aria-label": "Rows" },
      el(
        "table",
        el("thead", el("tr", columns.map((name, index) => el(`th${align(index)}`, { scope: "col" }, name)))),
        el("tbody", rows.map((row) => el("tr", row.map(cell)))),
      ),
    ),
    notices.map((notice) => el("p.note", notice)),
  );
}
