import { count, el, empty, field, fill, options, percent, scroller, stopwatch, table } from "./dom.js";
import { tool } from "./form.js";
import { keptControl } from "./kept.js";
import { events, json } from "./server.js";
import { pretty } from "./snippets.js";

const TAIL = 56;
const FEW_TABLES = 4; // their columns are shown at once

export default {
  id: "sql",
  title: "SQL",
  offered: (setup) => setup.models.some((model) => model.writes),
  mount({ setup, model }) {
    if (!setup.databases.length) {
      const command = el("code", "sayso serve --db shop=shop.sqlite");
      return { node: empty("No database is being served", ["To ask questions of one, start with ", command, "."]) };
    }
    const database = keptControl("sql.database", el("select", { "aria-label": "Database" }, options(setup.databases)));
    const question = keptControl("sql.question", el("textarea", { rows: 3, placeholder: "How many orders are there?" }));
    const notes = keptControl("sql.notes", el("textarea", { rows: 2, placeholder: "Prices are in cents." }));
    const tables = el("section.tables", { "aria-label": "Tables" });
    const output = el(
      "section.output",
      { "aria-label": "The query and its rows" },
      empty("Only queries that compile", "Each token is checked against the database as the model writes it."),
    );

    async function show() {
      const name = database.value;
      const listed = await json(`page/tables?${new URLSearchParams({ database: name })}`).then(tableList, ({ message }) => el("p.note", message));
      if (name === database.value) fill(tables, listed);
    }

    function request() {
      if (!question.value.trim()) throw new Error("There is no question. Type one in plain words.");
      const body = { model: model(), database: database.value, question: question.value };
      return { path: "ask", body: notes.value.trim() ? { ...body, notes: notes.value } : body };
    }

    async function run({ path, body }, signal) {
      const [timer, query, rows] = [el("span.note"), el("pre.code.query", "Writing…"), el("div")];
      const sure = el("p.note.sure");
      const [list, tally] = [el("ol.rejections"), el("span.note", "none")];
      fill(
        output,
        el("article.card", el("div.heading", el("h2", "Query"), timer), query, sure),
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
            fill(sure, event.probability != null && `${percent(event.probability, 0)} that this is right`);
            fill(rows, result(event));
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
    const view = tool({ fields, action: "Ask", request, run, output, show });
    database.addEventListener("change", show);
    view.node.querySelector("form").append(tables);
    return view;
  },
};

function rejection({ text, token, reason }) {
  const before = text.length > TAIL ? `…${text.slice(-TAIL)}` : text;
  return el("li", el("code", before, el("del", token || "(end)")), el("span.note", reason));
}

function tableList({ tables }) {
  const column = ([name, type]) => el("li", el("code", name), type && el("span.note", type.toLowerCase()));
  const listed = tables.map(({ name, columns }) =>
    el(
      "details",
      { open: tables.length <= FEW_TABLES },
      el("summary", el("code", name), el("span.note", count(columns.length, "column"))),
      el("ul", columns.map(column)),
    ),
  );
  return el("div.card", el("div.heading", el("h2", count(tables.length, "table"))), el("div.scroll", listed));
}

function result({ columns, rows, notices }) {
  const isNumber = (value) => ["number", "bigint"].includes(typeof value);
  const named = columns.map((name, index) => ({ name, number: rows.some((row) => isNumber(row[index])) }));
  function cell(value) {
    if (value === null) return el("span.null", "NULL");
    if (typeof value !== "object") return `${value}`;
    return value.hex === undefined ? pretty(value) : `x'${value.hex}'`;
  }
  return el(
    "article.card",
    el("div.heading", el("h2", "Rows"), el("span.note", count(rows.length, "row"))),
    scroller("Rows", table(named, rows.map((row) => row.map(cell)))),
    notices.map((notice) => el("p.note", notice)),
  );
}
