// Calls fieldtune.

import { refuse } from "./messages.js";

const STOPPED = "fieldtune has stopped, so nothing was saved. Start it again, and use the window that it opens.";
const FAILED = "fieldtune could not do that, and nothing was saved. Its terminal says why.";

function requestFor(body) {
  if (body === undefined) return {};
  if (body instanceof FormData) return { method: "POST", body };
  return { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
}

// Returns the server's reply, which has an `error` if anything went wrong.
export async function call(path, body) {
  const response = await fetch(`api/${path}`, requestFor(body)).catch(() => null);
  if (!response || response.status === 403) return { error: STOPPED };
  return response.json().catch(() => ({ error: FAILED }));
}

// Returns the reply, or shows why there is none and returns null.
export async function ask(path, body) {
  const reply = await call(path, body);
  if (!reply.error) return reply;
  refuse(reply.error);
  return null;
}

// The same, for a button that must not be pressed again meanwhile.
export async function askFrom(button, path, body) {
  button.disabled = true;
  const reply = await ask(path, body);
  button.disabled = false;
  return reply;
}

export function withFile(choices, name, file) {
  const form = new FormData();
  form.append("choices", JSON.stringify(choices));
  if (file) form.append(name, file);
  return form;
}
