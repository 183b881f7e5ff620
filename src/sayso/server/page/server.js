// Talking to the server. The API key stays in memory, and is never stored or copied.

import { el, field } from "./dom.js";

let key = "";
let asking = null;

export const hasKey = () => key !== "";

/** A GET, or with a body a POST. If the server wants a key, it asks for one and tries again. */
export async function call(path, body, signal) {
  const sent = key;
  const headers = { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }) };
  let response;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  } catch (error) {
    throw signal?.aborted ? error : silence();
  }
  if (response.ok) return response;
  if (response.status === 401) {
    if (sent === key) await (asking ??= askForKey().finally(() => (asking = null)));
    return call(path, body, signal);
  }
  const told = (await response.json().catch(() => null))?.error;
  const message = told?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status, code: told?.code });
}

export const json = async (...request) => JSON.parse(await (await call(...request)).text(), keepDigits);

/** Yields each server-sent event, and throws on one that holds an error. */
export async function* events(path, body, signal) {
  const response = await call(path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(() => Promise.reject(silence()));
  let rest = "";
  for (let read; !(read = await next()).done; ) {
    const lines = (rest + read.value).split("\n\n");
    rest = lines.pop();
    for (const line of lines) {
      const event = JSON.parse(line.slice("data: ".length), keepDigits);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

const silence = () => new Error("The server did not answer. Check that it is still running.");

// A long integer does not fit a JavaScript number.
function keepDigits(_, value, context) {
  const rounded = typeof value === "number" && !Number.isSafeInteger(value);
  return rounded && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
}

function askForKey() {
  const box = el("input", { type: "password", required: true, autocomplete: "off" });
  const alert = el("p.alert", { role: "alert" }, hasKey() && "That key was not accepted.");

  function onsubmit(event) {
    event.preventDefault();
    if (/^[!-~]+$/.test(box.value.trim())) {
      key = box.value.trim();
      dialog.close();
    } else {
      alert.textContent = "That is not a key: one has only ASCII characters, and no spaces.";
    }
  }

  const title = el("h2", { id: "key-title" }, "This server needs its key");
  const form = el("form.inputs", { onsubmit }, title, field("API key", box), alert, el("button.primary", "Continue"));
  const dialog = el("dialog", { "aria-labelledby": title.id, closedby: "none" }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}
