// The step in which bursts are answered. It joins the review's modules.

import { inAddress } from "../address.js";
import { project } from "../app/project.js";
import { byId } from "../dom.js";
import { part, undoable } from "./answers.js";
import * as grid from "./grid.js";
import "./keys.js";
import { load, reload } from "./pages.js";
import "./queues.js";
import { onChange, state } from "./state.js";
import * as viewer from "./viewer.js";

let loadedFor = {};

export function enter() {
  const { step, queue = "next", skip = 0, ...filters } = inAddress();
  if (loadedFor.name !== project.name) undoable.length = 0;
  loadedFor = project;
  load(queue, filters, Number(skip) || 0);
}

// New bursts appear by themselves only on an empty page, where no answer can be on its way.
export function keepUp() {
  if (project.training === loadedFor.training || state.cards.length) return;
  loadedFor = project;
  reload();
}

export function leave() {
  viewer.close();
  grid.stopPlaying();
}

onChange(() => viewer.keepUp(grid.headline));
byId("part").onclick = () => part([viewer.file()]);
byId("part-all").onclick = () => part(state.current.files);
