// What every tool shares: its form, running and stopping, errors, and copying its request.

import { el, empty, fill } from "./dom.js";
import { json } from "./server.js";
import { curl, python } from "./snippets.js";

/** A `run` for a route that answers in one piece. `render(answer, body)` gives what `output` shows. */
export const showAnswer = (output, render) => async ({ path, body }, signal) => {
  try {
    fill(output, render(await json(path, body, signal), body));
  } catch (error) {
    fill(output, empty("No answer", "The request did not finish."));
    throw error;
  }
};

/** `request()` gives {path, body, streams} or throws. `run(request, signal)` fills in `output`. */
export function tool({ fields, action, request, run, output, show, markFault }) {
  const start = el("button.primary", { type: "submit", title: "Ctrl+Enter" }, action);
  const stop = el("button.secondary", { type: "button", hidden: true, onclick: () => running.abort() }, "Stop");
  const alert = el("p.alert", { role: "alert" });
  const status = el("span.status", { role: "status" });
  const fallback = el("pre.code", { hidden: true, tabindex: 0 });
  const old = el("p.notice", { hidden: true }, `This is for earlier inputs. Press ${action} again.`);
  let running = null;
  let answered = null; // the request that `output` is for

  async function submit(event) {
    event.preventDefault();
    if (running) return;
    alert.textContent = status.textContent = "";
    setRunning(new AbortController());
    try {
      const asked = request();
      answered = JSON.stringify(asked);
      markIfOld();
      if (output.getBoundingClientRect().top > form.getBoundingClientRect().bottom) output.scrollIntoView();
      await run(asked, running.signal);
      status.textContent = "Done";
    } catch (error) {
      if (running.signal.aborted) status.textContent = "Stopped";
      else fail(error);
    } finally {
      setRunning(null);
      markIfOld();
    }
  }

  function setRunning(controller) {
    running = controller;
    if (document.activeElement === stop) start.focus();
    stop.hidden = !running;
    start.ariaDisabled = output.ariaBusy = running ? "true" : null;
  }

  function markIfOld() {
    let asked = null;
    try {
      asked = JSON.stringify(request());
    } catch {
      // Inputs that make no request are not those that were answered.
    }
    old.hidden = answered === null || answered === asked || output.firstChild.matches(".empty");
    output.classList.toggle("old", !old.hidden);
    if (!old.hidden) status.textContent = "";
  }

  function fail(error) {
    alert.textContent = error.message;
    alert.scrollIntoView({ block: "nearest" });
    markFault?.(error);
  }

  async function copy(write) {
    alert.textContent = "";
    try {
      fill(fallback, write(request()));
    } catch (error) {
      return fail(error);
    }
    try {
      await navigator.clipboard.writeText(fallback.textContent);
      fallback.hidden = true;
      status.textContent = "Copied";
    } catch {
      // Browsers offer the clipboard only on localhost and over HTTPS.
      fallback.hidden = false;
      getSelection().selectAllChildren(fallback);
      status.textContent = "Copy it from below";
    }
  }

  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event);
  const form = el(
    "form.inputs",
    { onsubmit: submit, onkeydown, oninput: markIfOld },
    fields,
    el(
      "div.actions",
      start,
      stop,
      status,
      el("button.quiet", { type: "button", onclick: () => copy(python) }, "Copy as Python"),
      el("button.quiet", { type: "button", onclick: () => copy(curl) }, "Copy as curl"),
    ),
    alert,
    fallback,
  );
  return {
    node: el("div.tool", form, el("div.stack", old, output)),
    show() {
      show?.();
      markIfOld();
    },
  };
}
