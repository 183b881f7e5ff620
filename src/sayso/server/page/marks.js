// The text that values were extracted from, with each one marked where it was found.

import { el } from "./dom.js";

const CONTEXT = 300; // characters shown on each side of a mark, in a long text

/** Each span of an answer, named by its path, such as lines[0].price. */
function places(name, answer, unsure = false) {
  unsure ||= answer.abstained;
  const path = (key) => (Array.isArray(answer.parts) ? `${name}[${key}]` : `${name}.${key}`);
  const parts = Object.entries(answer.parts ?? {}).flatMap(([key, part]) => places(path(key), part, unsure));
  return parts.length ? parts : answer.spans.map(([start, end]) => ({ name, start, end, unsure }));
}

export function markedText(state, answers) {
  const found = Object.entries(answers).flatMap(([name, answer]) => places(name, answer));
  if (!found.length) return null;
  const characters = Array.from(state); // offsets count code points
  const slice = (start, end) => characters.slice(start, end).join("");
  // Values may overlap, so the text is cut at every edge. A name follows the last piece of its value.
  const edges = [...new Set([0, characters.length, ...found.flatMap(({ start, end }) => [start, end])])].sort((a, b) => a - b);
  const names = (some) => some.map(({ name }) => name).join(", ");
  const pieces = edges.slice(1).map((to, index) => {
    const from = edges[index];
    const over = found.filter(({ start, end }) => start <= from && to <= end);
    if (!over.length) {
      return to - from > 4 * CONTEXT ? `${slice(from, from + CONTEXT)} […] ${slice(to - CONTEXT, to)}` : slice(from, to);
    }
    const ending = names(over.filter(({ end }) => end === to));
    const attributes = { title: names(over), ...(ending && { "data-names": ending }) };
    return el(over.some(({ unsure }) => unsure) ? "mark.unsure" : "mark", attributes, slice(from, to));
  });
  return el("div.card.marked", { tabindex: 0, role: "group", "aria-label": "The text, with each value marked" }, pieces);
}
