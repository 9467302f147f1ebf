// Shows one step at a time, and follows the project's work.

import { inAddress, keepInAddress } from "./address.js";
import * as cards from "./app/cards.js";
import * as deployments from "./app/deployments.js";
import { follow, project } from "./app/project.js";
import * as results from "./app/results.js";
import { byId, element, show, write } from "./dom.js";
import * as review from "./review/review.js";

const STEPS = {
  cards: { title: "1 Cards", page: cards },
  review: { title: "2 Answer", page: review },
  deployments: { title: "3 Deployments", page: deployments },
  results: { title: "4 Results", page: results },
};
let step = "";
let couldReview = null;

const isOpen = (name) => (name === "cards" ? project.isApp : project.canReview);

function goTo(name) {
  STEPS[step]?.page.leave?.();
  step = name;
  keepInAddress({ ...inAddress(), step });
  for (const other of Object.keys(STEPS)) show(`step-${other}`, other === step);
  STEPS[step].page.enter();
  drawSteps();
}

function drawSteps() {
  show("steps", project.isApp && project.name);
  for (const button of byId("steps").children) {
    Object.assign(button, { disabled: !isOpen(button.value), ariaCurrent: button.value === step });
  }
}

function keepUp() {
  document.title = project.name ? `${project.name}: fieldtune` : "fieldtune";
  write("name", project.name || "fieldtune");
  const hasBecomeReady = couldReview === false && project.canReview;
  couldReview = Boolean(project.canReview);
  const wanted = inAddress().step;
  if (!step) goTo(wanted in STEPS && isOpen(wanted) ? wanted : project.canReview ? "review" : "cards");
  else if (!isOpen(step)) goTo("cards");
  else if (hasBecomeReady) goTo("review");
  else STEPS[step].page.keepUp?.();
  drawSteps();
}

byId("steps").append(...Object.entries(STEPS).map(([name, { title }]) =>
  element("button", { value: name, onclick: () => goTo(name) }, title)));
document.addEventListener("step", (event) => goTo(event.detail));
follow(keepUp);
