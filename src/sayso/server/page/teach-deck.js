// The rows that a labeller moves through. A few are always fetched ahead, so that no key press waits for the server.

import { json } from "./server.js";
import { answersOf, holder, isWaiting, saves } from "./teach-saves.js";
import { refresh, session, tab } from "./teach-session.js";

const AHEAD = 5;

class Deck {
  rows = [];
  at = 0;
  /** Whether the server had no more rows, when it was last asked. */
  ended = false;
  /** Why it could not be asked, or null. */
  failure = null;
  #filling = false;

  /** `later(deck, count)` gives the next rows, and `earlier()` the next of those before the first. */
  constructor(later, earlier = async () => []) {
    Object.assign(this, { later, earlier });
  }

  get row() {
    return this.rows[this.at];
  }

  /** Once the deck has ended, only a labeller who waits at its end makes it ask again. */
  async fill(arrived) {
    const lacking = () => AHEAD - (this.rows.length - this.at);
    if (this.#filling || lacking() <= 0 || (this.ended && this.row)) return;
    this.#filling = true;
    try {
      const found = await this.#unseen(() => this.later(this, lacking()));
      this.rows.push(...found);
      Object.assign(this, { ended: !found.length, failure: null });
    } catch (error) {
      this.failure = error.message;
    }
    this.#filling = false;
    arrived();
    if (!this.ended && !this.failure) this.fill(arrived);
  }

  /** Fetches rows to go back to, if it has none. */
  async reachBack() {
    const found = this.at ? [] : await this.#unseen(this.earlier);
    this.rows.unshift(...found.reverse());
    this.at += found.length;
  }

  /** The first page of rows that has any which are not here. */
  async #unseen(fetch) {
    for (;;) {
      const hold = holder();
      const page = (await fetch()).map(hold);
      const unseen = page.filter((row) => !this.rows.includes(row));
      if (unseen.length || !page.length) return unseen;
    }
  }
}

const queue = (review) => async (deck, count) => {
  const held = [...saves.waiting.map(({ row }) => row), ...deck.rows.slice(deck.at).filter((row) => answersOf(row) === null)];
  const have = new Set(held.map(({ key }) => key));
  const { revision, rows } = await json("teach/queue", { tab, have: [...have], count, review });
  if (revision !== session.schema.revision) await refresh();
  // A row that was left behind with no label comes again.
  const again = deck.rows.filter((row, index) => index < deck.at && !isWaiting(row) && rows.some(({ key }) => key === row.key));
  deck.rows = deck.rows.filter((row) => !again.includes(row));
  deck.at -= again.length;
  return rows;
};

function history(skipped) {
  let before;
  return async () => {
    if (before === null) return [];
    const page = await json(`teach/history?skipped=${skipped}${before === undefined ? "" : `&before=${before}`}`);
    before = page.before;
    return page.rows;
  };
}

export const newRows = () => new Deck(queue(false), history(false));

export const abstainedRows = () => new Deck(queue(true));

export const incompleteRows = () => new Deck(history(true));

export const oneRow = (row) => Object.assign(new Deck(async () => []), { rows: [row], ended: true });
