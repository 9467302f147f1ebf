// The project as the server last described it, and the line that shows its work.

import { byId, show, write } from "../dom.js";
import { askFrom, call } from "../server.js";

const POLL_MS = 1000;

export let project = {};
let onNews = () => {};

export const goTo = (step) => document.dispatchEvent(new CustomEvent("step", { detail: step }));

export function follow(listener) {
  onNews = listener;
  poll();
}

export function take(described) {
  project = described;
  drawWork(project.fault);
  onNews();
}

async function poll() {
  const reply = await call("project");
  if (reply.error) drawWork(reply.error.replace(", so nothing was saved", ""));
  else take(reply);
  if (project.isApp !== false) setTimeout(poll, POLL_MS);
}

function drawWork(fault) {
  const { task, stage, done, total } = project.job ?? {};
  show("work", fault || task || project.isOpening);
  show("work-done", !fault);
  show("work-again", fault && project.fault);
  byId("work").classList.toggle("failed", Boolean(fault));
  const count = total ? `: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}` : "…";
  const left = project.timeLeft ? `, with about ${project.timeLeft} left` : "";
  write("work-words", fault || (task ? `${stage || "Starting"}${count}${left}` : "Opening the bursts…"));
  if (task && total) byId("work-done").value = done / total;
  else byId("work-done").removeAttribute("value");
}

byId("work-again").onclick = async ({ target }) => {
  const reply = await askFrom(target, "again", {});
  if (reply) take(reply);
};
