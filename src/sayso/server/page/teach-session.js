// What the server last said of the session, and who wants to hear of changes.

import { keep, kept } from "./kept.js";
import { json } from "./server.js";

const POLL_MS = 1000;

/** `silent` says why the server could not be asked, or is null. */
export const session = { status: null, schema: null, silent: null };

// The server reserves rows by this. It is stored only while the page is away, so a duplicated tab gets its own.
export const tab = kept("tab") ?? crypto.getRandomValues(new Uint32Array(2)).join("-");
keep("tab", null);
addEventListener("pagehide", () => keep("tab", tab));
addEventListener("pageshow", () => keep("tab", null));

const changes = new EventTarget();

/** The topics are "status", "schema" and "saves". */
export const on = (topic, listener) => changes.addEventListener(topic, () => listener());
export const announce = (topic) => changes.dispatchEvent(new Event(topic));

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let latest = Promise.resolve();

/** One at a time, so that an older answer never replaces a newer one. */
export const refresh = () => (latest = latest.then(read, read));

export const refreshQuietly = () =>
  refresh().catch((error) => {
    session.silent = error.message;
    announce("status");
  });

export async function keepRefreshing() {
  for (;;) {
    await pause(POLL_MS);
    await refreshQuietly();
  }
}

async function read() {
  const status = await json(`teach/status?tab=${tab}`);
  if (session.status && status.labels_file !== session.status.labels_file) {
    throw new Error(`This address now teaches ${status.input}, for ${status.folder}. Reload to work on that.`);
  }
  const changed = session.schema?.revision !== status.revision;
  if (changed) session.schema = await json("teach/schema");
  Object.assign(session, { status, silent: null });
  if (changed) announce("schema");
  announce("status");
}

/** Fields and options are named by users, and may be called "constructor". */
export const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);

export const fieldNamed = (name) => session.schema.fields.find((field) => field.name === name);

export const optionName = (field, id) => field?.options.find((option) => option.id === id)?.name ?? id;

/** An answer in words. One to a tags field is a list. */
export const answerText = (field, answer) => [answer].flat().map((id) => optionName(field, id)).join(", ") || "none";

export function answersText(answers) {
  const given = Object.entries(answers ?? {}).map(([name, answer]) => {
    const field = fieldNamed(name);
    return session.schema.fields.length > 1 ? `${name}: ${answerText(field, answer)}` : answerText(field, answer);
  });
  return given.join(" · ") || (answers ? "skipped" : "no label");
}
