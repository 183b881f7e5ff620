// Elements are only ever built here, and strings become text nodes: nothing is parsed as HTML.

/** el("p.note", {id: "x", onclick}, "text", child): a tag with classes, attributes and children.
 * An attribute that is null or false is left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

/** Replaces a node's children. Lists are flattened, and null and false are left out. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

/** A function (data, draw) that refills `node` only when the data differs, so polling disturbs no focus or selection. */
export function redraws(node) {
  let drawn = null;
  return (data, draw) => {
    const text = JSON.stringify([data]);
    if (text !== drawn) fill(node, draw());
    drawn = text;
  };
}

let ids = 0;

export const newId = () => `id-${++ids}`;

/** A captioned control. `frame` is what holds the control, if something does. */
export function field(label, control, aside, frame = control) {
  control.id = newId();
  return el("div.field", el("div.caption", el("label", { for: control.id }, label), aside), frame);
}

export function button(kind, onclick, ...children) {
  return Object.assign(el(`button.${kind}`, ...children), { type: "button", onclick });
}

/** A click handler that ignores the second click of a double click, which would land on whatever came next. */
export const once = (act) => (event) => event.detail > 1 || act();

/** Asks in a dialog, and resolves to whether `action` was chosen. */
export function confirmed(title, content, action) {
  const heading = el("h2", { id: newId() }, title);
  const buttons = [button("primary", () => dialog.close("yes"), action), button("secondary", () => dialog.close(), "Cancel")];
  const dialog = el("dialog", { "aria-labelledby": heading.id }, el("div.stack", heading, content, el("div.actions", buttons)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => (dialog.remove(), resolve(dialog.returnValue === "yes"))));
}

/** A bar, filled to `share`. It only repeats a figure, so screen readers skip it. */
export function meter(share) {
  const level = el("span.level");
  level.style.width = `${100 * share}%`;
  return el("span.track", { "aria-hidden": "true" }, level);
}

/** A column is a name, or {name, number: true}. A cell is anything that `el` takes as a child. */
export function table(columns, rows) {
  const align = (index) => (columns[index].number ? ".number" : "");
  return el(
    "table",
    el("thead", el("tr", columns.map((column, index) => el(`th${align(index)}`, { scope: "col" }, column.name ?? column)))),
    el("tbody", rows.map((row) => el("tr", row.map((cell, index) => el(`td${align(index)}`, cell))))),
  );
}

/** A region that scrolls, which the keyboard must be able to reach. */
export const scroller = (label, ...children) => el("div.scroll", { tabindex: 0, role: "group", "aria-label": label }, children);

/** A probability or share. Only 0 and 1 themselves are shown as none and all. */
export function percent(share, digits = 1) {
  const [value, step] = [100 * share, 10 ** -digits];
  if (share > 0 && value < step / 2) return `<${step.toFixed(digits)}%`;
  return share < 1 && value >= 100 - step / 2 ? `>${(100 - step).toFixed(digits)}%` : `${value.toFixed(digits)}%`;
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
