// Talking to the server. The API key stays in memory, and is never stored or copied.

let key = "";

export const useKey = (given) => (key = given);
export const hasKey = () => key !== "";

export async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  let response;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server did not answer. Check that it is still running.");
  }
  if (response.ok) return response;
  const told = await response.json().catch(() => null);
  const message = told?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** Yields each server-sent event, and throws on one that holds an error. */
export async function* events(path, body, signal) {
  const response = await call(path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n\n");
    rest = lines.pop();
    for (const line of lines) {
      const event = JSON.parse(line.slice("data: ".length), keepDigits);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

// A database's 64-bit integers do not fit a JavaScript number.
function keepDigits(_, value, context) {
  const rounded = typeof value === "number" && !Number.isSafeInteger(value);
  return rounded && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
}
