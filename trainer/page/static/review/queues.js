// The tabs of the queues, what is said of the open one, and the filters of Browse.

import { goTo, project } from "../app/project.js";
import { byId, element, plural, show, write } from "../dom.js";
import { load, nextPage, previousPage, reload } from "./pages.js";
import { isBrowsing, isRandom, onChange, state } from "./state.js";

const IN_ORDER = "Answer each one, even if only with Cannot tell.";
const QUEUES = {
  next: { title: "Next", purpose: "The model learns from each answer, and asks what is worth most." },
  browse: { title: "Browse", purpose: "To correct one, choose it and give the right name." },
  check: { title: "Check labels", purpose: "The model disagrees with these. Enter keeps the label." },
  people: { title: "People", purpose: "Name any animal beside them, or take a mistaken mark back with No person." },
  score: { title: "Score", purpose: `Optional. This random sample tells how the model would do at new cameras. ${IN_ORDER}` },
  audit: { title: "Audit", purpose: `Optional. This random sample corrects the season's counts. ${IN_ORDER}` },
  teach: { title: "Teach", purpose: "Optional. These are the training sites' bursts, with those that teach most first." },
  doubtful: { title: "Doubtful", purpose: "Optional. The model could not decide these." },
};
const fields = [...byId("filters").querySelectorAll("[name]")];

const progressOf = (queue) => state.about.queues.find(({ name }) => name === queue);
const areCardsFinished = () => progressOf("next")?.left === 0;

// A number on a tab is always what waits there. An optional queue has none.
function waitingIn(queue) {
  const { left, needed } = progressOf(queue) ?? {};
  if (queue === "next") return left ? `${needed} to go` : "✓";
  return queue === "check" && left ? `${left} left` : "";
}

function drawTabs() {
  const names = Object.keys(QUEUES).filter((name) => name === "browse" || progressOf(name));
  byId("queues").replaceChildren(...names.filter((name) => name !== "people" || state.about.people || state.queue === name).map((name) =>
    element("button", { value: name, ariaCurrent: name === state.queue, onclick: () => load(name) },
      QUEUES[name].title, " ", element("small", {}, waitingIn(name)))));
}

function drawGuide() {
  const { answered = 0, needed = 0 } = progressOf(state.queue) ?? {};
  const { total, standing } = state.about;
  const range = `${state.skip + 1} to ${state.skip + state.cards.length} of ${plural(total ?? 0, "burst")}.`;
  write("standing", isBrowsing() ? (total ? range : "No burst passes these filters.") : standing);
  write("purpose", state.cards.length ? QUEUES[state.queue].purpose : "");
  Object.assign(byId("progress"), { hidden: !needed, max: answered + needed || 1, value: answered });
}

// An empty queue says what to do next.
function drawEnd() {
  const hasEnough = isRandom() && !progressOf(state.queue).needed;
  show("empty", !state.isBusy && state.about.queues.length && (!state.cards.length || hasEnough) && !isBrowsing());
  let [words, button, action] = ["The Next queue has the bursts that still need you.", "Go to Next", () => load("next")];
  if (state.queue === "people" && !state.showsPeople) {
    [words, button, action] = ["These bursts show people, so they are hidden.", "Show them", () => byId("people").click()];
  } else if (areCardsFinished() && state.about.isSample) {
    [words, button, action] = [project.isApp ? "More bursts will appear here when they are ready." : "When `fieldtune run` has ended, start the review again.", "", null];
  } else if (areCardsFinished() && project.isApp) {
    [words, button, action] = ["You can check the model's work in Browse, or go on.", "Go on to the tables", () => goTo("deployments")];
  } else if (areCardsFinished()) {
    [words, button, action] = ["Press Ctrl-C in the terminal, which will name the next command.", "", null];
  }
  write("what-follows", words);
  Object.assign(byId("go-on"), { textContent: button, hidden: !button, onclick: action });
}

function drawFooter() {
  const isAtTheEnd = isBrowsing() && state.skip + state.cards.length >= state.about.total;
  show("previous", state.skip > 0 && !isRandom());
  show("next", state.cards.length && !isAtTheEnd);
  show("people-switch", state.about.people || state.showsPeople);
  byId("people-switch").lastChild.textContent = `Show the ${plural(state.about.people, "burst")} with people`;
}

function drawFilters() {
  show("filters", isBrowsing());
  show("unlike", state.filters.like);
  if (!isBrowsing() || state.isBusy) return;
  const choices = { species: [...state.about.species, "blank", "vehicle", "unknown"], site: state.about.sites };
  for (const field of fields.filter((own) => own !== document.activeElement)) {
    if (field.name in choices) field.replaceChildren(new Option("all", ""), ...choices[field.name].map((name) => new Option(name)));
    field.value = state.filters[field.name] ?? "";
  }
}

function filtered(like) {
  const typed = fields.map((field) => [field.name, field.value]);
  load("browse", Object.fromEntries([...typed, ["like", like]].filter(([, value]) => value)));
}

onChange(() => [drawTabs, drawGuide, drawEnd, drawFooter, drawFilters].forEach((draw) => draw()));
byId("filters").onchange = ({ target }) => {
  if (target.tagName === "SELECT") target.blur();
  filtered(state.filters.like);
};
byId("unlike").onclick = () => filtered("");
byId("next").onclick = nextPage;
byId("previous").onclick = previousPage;
byId("people").onchange = ({ target }) => {
  state.showsPeople = target.checked;
  reload();
};
