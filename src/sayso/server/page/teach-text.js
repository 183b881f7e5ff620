// A row's text.

import { el } from "./dom.js";

const EXCERPT = 90;

/** The columns' names are shown only if there are several. */
export const rowText = ({ parts }) =>
  parts.map(({ name, text }) => [parts.length > 1 && el("p.part", name), el("p.words", { dir: "auto" }, text)]);

export function excerpt({ parts }) {
  const characters = Array.from(parts.map(({ text }) => text.slice(0, 4 * EXCERPT)).join(" · "));
  return characters.slice(0, EXCERPT).join("") + (characters.length > EXCERPT ? "…" : "");
}
