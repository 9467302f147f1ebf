// The keyboard. No letter is a shortcut, so a name can be typed at any moment.

import { byId } from "../dom.js";
import { undo } from "./answers.js";
import { openDetails } from "./details.js";
import * as grid from "./grid.js";
import { nextPage, previousPage } from "./pages.js";
import { accept, choose, chooseByKey, search } from "./panel.js";
import { changed, state } from "./state.js";
import * as viewer from "./viewer.js";

const ANYWHERE = {
  Enter: accept,
  0: () => choose(["blank"]),
  "?": () => choose(["unknown"]),
  "*": openDetails,
  PageDown: nextPage,
  PageUp: previousPage,
  ...Object.fromEntries([..."123456789"].map((digit) => [digit, () => chooseByKey(digit)])),
};
const IN_THE_GRID = {
  ArrowLeft: ({ shiftKey }) => grid.move(-1, shiftKey),
  ArrowRight: ({ shiftKey }) => grid.move(1, shiftKey),
  ArrowUp: ({ shiftKey }) => grid.move(-grid.columns(), shiftKey),
  ArrowDown: ({ shiftKey }) => grid.move(grid.columns(), shiftKey),
  " ": viewer.open,
  ",": () => state.current && grid.flip(state.current),
  ".": () => state.current && grid.playOrStop(state.current),
  Escape: () => state.selected.clear(),
};
const IN_THE_VIEWER = {
  ArrowLeft: () => viewer.step(-1),
  ArrowRight: () => viewer.step(1),
  ArrowUp: () => grid.move(-1),
  ArrowDown: () => grid.move(1),
  ",": () => viewer.step(1),
  ".": viewer.playOrPause,
  "+": () => viewer.zoomBy(1.5),
  "=": () => viewer.zoomBy(1.5),
  "-": () => viewer.zoomBy(1 / 1.5),
  " ": viewer.close,
  Escape: viewer.close,
};
const WITH_CONTROL = { z: undo, a: grid.selectAlike };

function isForAControl({ target, key }) {
  const isPressingAButton = target.matches("button:focus-visible") && ["Enter", " "].includes(key);
  return isPressingAButton || (target !== search && target.matches("input, select, textarea, video"));
}

function pressed(event) {
  if (byId("step-review").hidden || document.querySelector("dialog[open]") || isForAControl(event)) return;
  const { key } = event;
  const hasControl = (event.ctrlKey || event.metaKey) && !event.altKey;
  const action = hasControl ? WITH_CONTROL[key.toLowerCase()] : (viewer.isOpen() ? IN_THE_VIEWER : IN_THE_GRID)[key] ?? ANYWHERE[key];
  if (!action) {
    if (!hasControl && /^(\p{L}|Dead|Process)$/u.test(key)) search.focus();
    return;
  }
  event.preventDefault();
  if (!event.repeat || key.startsWith("Arrow")) action(event);
  changed();
}

document.addEventListener("keydown", pressed);
// A control that was clicked must not keep the keys for itself.
byId("step-review").addEventListener("click", (event) => {
  if (event.detail && event.target.closest("button, label:not(#filters label), .card, video")) document.activeElement.blur();
});
