// The routes, drawn from the server's own OpenAPI document.

import { el, fill } from "./dom.js";
import { json } from "./server.js";

export default {
  id: "api",
  title: "API",
  mount() {
    const node = el("div.reference");
    json("openapi.json")
      .then((api) => fill(node, reference(api)))
      .catch((error) => fill(node, el("p.alert", { role: "alert" }, error.message)));
    return { node };
  },
};

const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));

function reference({ paths, components }) {
  const base = new URL(".", document.baseURI).href;
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => route(method, path, operation, components.schemas)),
  );
  return [
    el("h2", "Change one base URL"),
    el("pre.code", `export TYPESAFE_BASE_URL=${base.slice(0, -1)}\nexport OPENAI_BASE_URL=${base}v1`),
    el("div.heading", el("h2", "Routes"), el("a", { href: "openapi.json" }, "openapi.json")),
    routes,
  ];
}

function route(method, path, { summary, description, requestBody }, schemas) {
  const body = schemas[requestBody?.content["application/json"].schema.$ref.split("/").pop()];
  const rows = Object.entries(body?.properties ?? {}).map(([name, property]) =>
    el(
      "tr",
      el("th", { scope: "row" }, el("code", name), body.required?.includes(name) && el("span.badge", "required")),
      el("td.null", typeName(property)),
      el("td", prose(property.description)),
    ),
  );
  return el(
    "details.card",
    el("summary", el("span.badge", method.toUpperCase()), el("code", path), el("span.note", summary)),
    el("p", prose(description)),
    body && el("div.scroll", el("table", el("tbody", rows))),
  );
}

function typeName({ anyOf, type, $ref }) {
  if (anyOf) return anyOf.map(typeName).filter((name) => name !== "null").join(" or ");
  return $ref ? "object" : (type ?? "any");
}
