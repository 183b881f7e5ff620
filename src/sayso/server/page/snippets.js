// A request as code that can be pasted and run.

import { hasKey } from "./server.js";

/** JSON or Python on as few lines as fit in `width`. */
export function pretty(value, { python = false, indent = "", width = 64 } = {}) {
  if (python && (value === null || typeof value === "boolean")) {
    return value === null ? "None" : value ? "True" : "False";
  }
  if (typeof value === "bigint") return `${value}`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const inner = indent + (python ? "    " : "  ");
  const show = (item) => pretty(item, { python, indent: inner, width });
  const list = Array.isArray(value);
  const items = list ? value.map(show) : Object.entries(value).map(([k, v]) => `${JSON.stringify(k)}: ${show(v)}`);
  const [open, close] = list ? "[]" : "{}";
  const flat = items.join(", ");
  if (!flat.includes("\n") && inner.length + flat.length <= width) return open + flat + close;
  return `${open}\n${items.map((item) => inner + item).join(",\n")}\n${indent}${close}`;
}

const address = (path) => new URL(path, document.baseURI).href;

/** A schema reads better as data than as text. It stays text if parsing loses something, such as a repeated key. */
function readable(body) {
  try {
    const schema = JSON.parse(body.schema);
    return JSON.stringify(schema).replace(/\s/g, "") === body.schema.replace(/\s/g, "") ? { ...body, schema } : body;
  } catch {
    return body;
  }
}

export function curl({ path, body, streams }) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${streams ? "-N " : ""}${quoted(address(path))}`,
    "-H 'Content-Type: application/json'",
    ...(hasKey() ? ['-H "Authorization: Bearer $SAYSO_API_KEY"'] : []),
    `-d ${quoted(pretty(readable(body)))}`,
  ].join(" \\\n  ");
}

export function python({ path, body, streams }) {
  const key = hasKey() ? ', "Authorization": "Bearer " + os.environ["SAYSO_API_KEY"]' : "";
  const reading = streams
    ? '    for line in response:\n        if line.startswith(b"data: "):\n            print(json.loads(line[6:]))'
    : "    print(json.load(response))";
  return `import json
${hasKey() ? "import os\n" : ""}from urllib.request import Request, urlopen

body = ${pretty(readable(body), { python: true, width: 88 })}
headers = {"Content-Type": "application/json"${key}}
with urlopen(Request(${JSON.stringify(address(path))}, json.dumps(body).encode(), headers)) as response:
${reading}
`;
}
