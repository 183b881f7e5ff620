// The keys for labelling, and the dialog that lists them.

import { button, el } from "./dom.js";

export const MODIFIER = /Mac|iP/.test(navigator.platform) ? "⌘" : "Ctrl";

const KEYS = [
  [["1", "9"], "Choose an option, or tick a tag. The last answer saves the row", "–"],
  [["Y", "N"], "Yes or no"],
  [["A", "Z"], "Search a long list of options", "–"],
  [["↑", "↓"], "Move among the options. Space ticks a tag"],
  [["Enter"], "Take the outlined option, which starts on the suggestion"],
  [["⇧ Enter"], "Take every suggestion that is left, and save"],
  [["Tab"], "Go to the next question without answering"],
  [["→"], "Save the answers so far, or skip the text"],
  [["←"], "Go back to the text before. End returns"],
  [[`${MODIFIER} Z`], "Undo the last answer"],
  [["PgUp", "PgDn"], "Scroll a long text"],
  [["Esc"], "Go to the tabs"],
];

export function keysDialog(onclose) {
  const lines = KEYS.map(([[first, second], meaning, between = " "]) => [
    el("dt", el("kbd", first), second && [between, el("kbd", second)]),
    el("dd", meaning),
  ]);
  const close = button("secondary", () => dialog.close(), "Close");
  const dialog = el("dialog", { "aria-label": "Keys", onclose }, el("div.stack", el("h2", "Keys"), el("dl.shortcuts", lines), close));
  return dialog;
}

/** In a layout without Latin letters, it is the key where Z would be. */
const isZ = ({ key, code }) => (/^[ -~]$/.test(key) ? key.toLowerCase() === "z" : code === "KeyZ");

/** The name of the command that a key gives, if it gives one. While `typing` a search, most keys edit that. */
export function commandOf(event, typing) {
  const { key, shiftKey } = event;
  if (event.ctrlKey || event.metaKey) return isZ(event) && !shiftKey && !typing ? "undo" : undefined;
  if (key === "Enter") return shiftKey ? "accept" : undefined;
  const always = { PageDown: "down", PageUp: "up", Escape: typing ? "clear" : "tabs" };
  return always[key] ?? (typing ? undefined : { ArrowLeft: "back", ArrowRight: "forward", End: "newest", "?": "help" }[key]);
}
