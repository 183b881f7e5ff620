// Elements are only ever built here, and strings become text nodes: nothing is parsed as HTML.

/** el("p.note", {id: "x", onclick}, "text", child): a tag with classes, attributes and children. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

/** Replaces a node's children. Lists are flattened, and null and false are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter((child) => child != null && child !== false));
  return node;
}

let ids = 0;

export function field(label, control, aside) {
  control.id = `control-${++ids}`;
  return el("div.field", el("div.caption", el("label", { for: control.id }, label), aside), control);
}

export const options = (names) => names.map((name) => el("option", { value: name }, name));

export const empty = (title, text) => el("div.empty", el("h2", title), el("p", text));

export const stat = (value, label) => el("div.stat", el("b", value), el("span", label));

export const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

export const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(2)} s`);

/** Shows a running time in `node` until the returned function is called. */
export function stopwatch(node) {
  const began = performance.now();
  const tick = () => (node.textContent = duration(performance.now() - began));
  const timer = setInterval(tick, 47);
  tick();
  return () => clearInterval(timer);
}
