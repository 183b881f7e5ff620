// Labels on their way to the disk. They go in order, and stay here until the server has said that it has them.

import { keep, kept } from "./kept.js";
import { json } from "./server.js";
import { announce, fieldNamed, pause, refresh, refreshQuietly, session } from "./teach-session.js";

const RETRY_MS = 1000;

const rows = new Map(); // by key. Every view has the same object for a row, so a save updates them all
const acknowledged = new Map(); // by key, the time of its last save
let sending = false;

export const saves = {
  /** Each is {row, answers, checked, revision}. */
  waiting: [],
  /** Why the first of them is not saved yet, or null. */
  failure: null,
  /** By key, those that a person must look at again: {row, answers, message, conflict}. */
  refused: new Map(),
};

export const isWaiting = (row) => saves.waiting.some((save) => save.row === row);

/** A row's answers, whether or not they have reached the disk. Null if it has none, and {} if it was skipped. */
export const answersOf = (row) => (saves.waiting.findLast((save) => save.row === row) ?? row).answers;

export const isLabelled = (row) => Object.keys(answersOf(row) ?? {}).length > 0;

/** Call it before asking for rows. It gives a function from a row that arrives to the page's own object for it. */
export function holder() {
  const asked = performance.now();
  return (fresh) => {
    const held = rows.get(fresh.key) ?? rows.set(fresh.key, fresh).get(fresh.key);
    return isWaiting(held) || acknowledged.get(held.key) >= asked ? held : Object.assign(held, fresh);
  };
}

/** `checked` are the tags fields that were just answered. Only those say no to a tag that was added since. */
export function save(row, answers, checked = []) {
  saves.refused.delete(row.key);
  saves.waiting.push({ row, answers, checked, revision: session.schema.revision });
  changed();
  send();
}

export function dismiss(row) {
  saves.refused.delete(row.key);
  changed();
}

/** Takes up what a reload interrupted. */
export function resumeSaving() {
  const hold = holder();
  saves.waiting.push(...kept(storageName(), []).map((save) => ({ ...save, row: hold(save.row) })));
  addEventListener("beforeunload", (event) => (saves.waiting.length || saves.refused.size) && event.preventDefault());
  changed();
  send();
}

const storageName = () => `saves of ${session.status.labels_file}`;

function changed() {
  keep(storageName(), saves.waiting);
  announce("saves");
}

async function send() {
  if (sending || !saves.waiting.length) return;
  sending = true;
  while (saves.waiting.length) {
    try {
      if (saves.failure || session.silent) await refresh(); // the server that answers now may teach something else
      await sendOne(saves.waiting[0]);
      saves.failure = null;
    } catch (error) {
      saves.failure = error.message;
    }
    changed();
    if (saves.failure) await pause(RETRY_MS);
  }
  sending = false;
  refreshQuietly();
}

/** It throws only if trying again may help. */
async function sendOne(first) {
  const { row, answers, checked, revision } = first;
  try {
    Object.assign(row, await json("teach/label", { revision, key: row.key, version: row.version, answers, checked }));
    acknowledged.set(row.key, performance.now());
    saves.waiting.shift();
  } catch (error) {
    if (error.code === "row_changed") {
      Object.assign(row, await json(`teach/row?key=${row.key}`));
      refuse(row, "It was labelled elsewhere meanwhile.", true);
    } else if (error.code === "schema_changed") {
      await refresh();
      if (session.schema.revision !== revision && fits(answers)) first.revision = session.schema.revision;
      else refuse(row, "The schema changed first, and this label no longer fits it.");
    } else if ([400, 404].includes(error.status)) {
      refuse(row, error.message);
    } else {
      throw error;
    }
  }
}

function refuse(row, message, conflict = false) {
  saves.refused.set(row.key, { row, answers: answersOf(row), message, conflict });
  saves.waiting = saves.waiting.filter((save) => save.row !== row);
}

const fits = (answers) =>
  Object.entries(answers ?? {}).every(([name, answer]) => {
    const field = fieldNamed(name);
    const known = (id) => field.options.some((option) => option.id === id);
    return field && Array.isArray(answer) === (field.type === "tags") && [answer].flat().every(known);
  });
