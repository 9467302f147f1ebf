// What the page tells its user.

import { byId, write } from "./dom.js";

const refusal = byId("refusal");

export function say(text) {
  write("status", text);
}

// It stays until Escape or a click, so that keys which were meant for the next burst do nothing.
export function refuse(text) {
  say("");
  write("refusal-words", text);
  refusal.showModal();
  refusal.focus();
}

byId("refusal-close").onclick = () => refusal.close();
