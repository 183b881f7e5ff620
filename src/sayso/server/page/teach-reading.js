// The card that holds the text: where it is from, why it is shown, and whether the last label is saved.

import { el, fill, redraws } from "./dom.js";
import { answersOf, isLabelled, isWaiting, saves } from "./teach-saves.js";
import { answersText } from "./teach-session.js";
import { excerpt, rowText } from "./teach-text.js";

const LONG_TEXT = 500; // characters; it is set smaller

function state(row) {
  if (saves.refused.has(row.key) || (isWaiting(row) && saves.failure)) return "not saved";
  return isWaiting(row) ? "saving" : "saved";
}

const stateBadge = (row) => el({ saved: "span.badge.good", saving: "span.badge", "not saved": "span.badge.bad" }[state(row)], state(row));

function why(row, reviewing) {
  if (row.counted) return "A test has counted this label. If you change it, that counts as a miss.";
  if (reviewing) return "The model abstained on this one. Answer what it was unsure of.";
  if (row.kind === "random") return "Drawn at random to test the model, so it suggests nothing. A skip counts against it.";
  return `Chosen to teach the model.${row.suggestion ? " Its suggestion is tinted, and Enter takes it." : ""}`;
}

export function readingCard(picker) {
  const [about, reason, last] = [el("span.about"), el("p.note.why"), el("p.last")];
  const text = el("div.text", { tabindex: 0, role: "group", "aria-label": "The text", "aria-live": "polite" });
  const [drawAbout, drawLast] = [about, last].map(redraws);
  return {
    node: el("article.card.reading", el("div.heading", picker, about), text, reason, last),
    text,

    /** `placeholder()` stands in when there is no row. */
    show(row, placeholder) {
      fill(text, row ? rowText(row) : placeholder());
      text.classList.toggle("long", text.textContent.length > LONG_TEXT);
      text.scrollTop = 0;
    },

    describe(row, previous, reviewing) {
      const stored = row && answersOf(row) !== null;
      const kind = stored && !isLabelled(row) ? "skipped" : row?.kind;
      fill(reason, row && why(row, reviewing));
      drawAbout([row?.key, kind, stored && state(row)], () => row && [el("span.note", row.where), el("span.badge", kind), stored && stateBadge(row)]);
      drawLast(previous && [previous.key, answersOf(previous), state(previous)], () => previous && [
        el("span.note.excerpt", { dir: "auto" }, excerpt(previous)),
        el("b.given", { dir: "auto" }, answersText(answersOf(previous))),
        stateBadge(previous),
      ]);
    },
  };
}
