// What every tool shares: its form, running and stopping, errors, and copying its request.

import { el, empty, fill } from "./dom.js";
import { call } from "./server.js";
import { curl, python } from "./snippets.js";

/** A `run` for a route that answers in one piece. `render(answer, body)` gives what `output` shows. */
export const showAnswer = (output, render) => async ({ path, body }, signal) => {
  try {
    fill(output, render(await (await call(path, body, signal)).json(), body));
  } catch (error) {
    fill(output, empty("No answer", "The request did not finish."));
    throw error;
  }
};

/** `request()` gives {path, body, streams} or throws. `run(request, signal)` fills in `output`. */
export function tool({ fields, action, request, run, output }) {
  const button = el("button.primary", { type: "submit", title: "Ctrl+Enter" }, action);
  const alert = el("p.alert", { role: "alert" });
  const status = el("span.status", { role: "status" });
  const fallback = el("pre.code", { hidden: "", tabindex: 0 });
  let running = null;

  async function submit(event) {
    event.preventDefault();
    if (running) return event.submitter && running.abort();
    running = new AbortController();
    alert.textContent = status.textContent = "";
    button.textContent = "Stop";
    output.setAttribute("aria-busy", "true");
    try {
      const asked = request();
      if (output.getBoundingClientRect().top > form.getBoundingClientRect().bottom) output.scrollIntoView();
      await run(asked, running.signal);
      status.textContent = "Done";
    } catch (error) {
      if (running.signal.aborted) status.textContent = "Stopped";
      else fail(error);
    } finally {
      running = null;
      button.textContent = action;
      output.removeAttribute("aria-busy");
    }
  }

  function fail(error) {
    alert.textContent = error.message;
    alert.scrollIntoView({ block: "nearest" });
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
    { onsubmit: submit, onkeydown },
    fields,
    el(
      "div.actions",
      button,
      status,
      el("button.quiet", { type: "button", onclick: () => copy(python) }, "Copy as Python"),
      el("button.quiet", { type: "button", onclick: () => copy(curl) }, "Copy as curl"),
    ),
    alert,
    fallback,
  );
  return el("div.tool", form, output);
}
