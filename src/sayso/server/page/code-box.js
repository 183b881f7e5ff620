// A box for JSON or YAML, with numbered lines.

import { el, fill } from "./dom.js";

export function codeBox(text = "", rows = 16) {
  const area = el("textarea.code", { rows, spellcheck: "false", autocapitalize: "off", wrap: "off" }, text);
  const numbers = el("pre");
  const follow = () => (numbers.style.translate = `0 ${-area.scrollTop}px`);

  function number(faulty = 0) {
    const all = area.value.split("\n").map((_, index) => `${index + 1}\n`);
    const marked = faulty > 0 && el("mark", all[faulty - 1]);
    fill(numbers, all.slice(0, Math.max(faulty - 1, 0)).join(""), marked, all.slice(faulty).join(""));
    follow();
  }

  function set(value) {
    if (value !== area.value) area.value = value;
    number();
  }

  /** Marks the line that an error names, and scrolls to it. */
  function markFault({ message }) {
    const line = Number(/^The schema, line (\d+):/.exec(message)?.[1] ?? 0);
    if (line) area.scrollTop = (line - 4) * parseFloat(getComputedStyle(area).lineHeight);
    number(line);
  }

  area.addEventListener("input", () => number());
  area.addEventListener("scroll", follow);
  number();
  return { node: el("div.code-box", el("div.gutter", { "aria-hidden": "true" }, numbers), area), area, set, markFault };
}
