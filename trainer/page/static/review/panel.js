// The panel of answers: the suggestion, the species, and the box in which a name is typed.

import { byId, element, plural, show, write } from "../dom.js";
import { say } from "../messages.js";
import { answer, answerNobody, takesAPress, targets, undo, undoable } from "./answers.js";
import { openDetails } from "./details.js";
import { choicesFor, inWords } from "./names.js";
import { load, nextPage } from "./pages.js";
import { isWaiting, onChange, state } from "./state.js";

export const search = byId("search");
let highlighted = 0;

// An answer is never put back to the model's guess by Enter.
const suggestionFor = (card) => (isWaiting(card) && (!card.label || state.queue === "check") ? card.suggestion : []);
const turnsThePage = () => state.cards.length > 0 && !state.cards.some(isWaiting) && !state.selected.size;

export function accept() {
  if (turnsThePage()) takesAPress() && nextPage();
  else answer(suggestionFor);
}

export function choose(names) {
  if (!answer(() => names)) return;
  search.value = "";
  search.blur();
  drawSpecies();
}

export function chooseByKey(digit) {
  const name = state.about.keys[digit - 1];
  if (state.about.species.includes(name)) choose([name]);
  else say(`No species has the key ${digit}.`);
}

// The second click of a double click would land on the next burst.
const onSingleClick = (action) => (event) => void (event.detail < 2 && action());

function drawSpecies() {
  const { species, keys } = state.about;
  const byKey = [...keys.filter((name) => species.includes(name)), ...species.filter((name) => !keys.includes(name))];
  const choices = search.value ? choicesFor(search.value, species) : byKey.map((name) => ({ names: [name], new: [] }));
  const signature = JSON.stringify([choices, keys, search.value && highlighted]);
  if (byId("species").dataset.drawn === signature) return;
  byId("species").dataset.drawn = signature;
  byId("species").replaceChildren(...choices.map((choice, place) => {
    const className = search.value && place === highlighted ? "choice first" : "choice";
    const key = search.value ? "" : keys.indexOf(choice.names[0]) + 1 || "";
    return element("button", { className, onclick: onSingleClick(() => choose(choice.names)) },
      element("kbd", {}, key), inWords(choice.names), choice.new.length > 0 && element("em", {}, "new species"));
  }));
}

function drawAccept() {
  const suggested = new Set(targets().map((card) => inWords(suggestionFor(card))).filter(Boolean));
  const verb = state.queue === "check" ? "Keep" : "Accept";
  const words = suggested.size > 1 ? `${verb} them` : suggested.size ? `${verb} ${[...suggested][0]}` : "No suggestion";
  byId("accept").disabled = !(suggested.size || turnsThePage());
  byId("accept").lastChild.textContent = turnsThePage() ? "Next page" : words;
}

function draw() {
  const count = targets().length;
  write("target", count > 1 ? `The ${plural(count, "selected burst")} show` : count ? "This burst shows" : "No burst is chosen");
  show("nobody", state.showsPeople);
  byId("undo").disabled = !undoable.length;
  byId("alike").disabled = !state.current;
  drawAccept();
  drawSpecies();
}

search.oninput = () => {
  highlighted = 0;
  drawSpecies();
};
search.onkeydown = (event) => {
  const [choices, step] = [choicesFor(search.value, state.about.species), { ArrowDown: 1, ArrowUp: -1 }[event.key]];
  if (!search.value || event.isComposing) return;
  event.stopPropagation();
  if (event.key === "Enter" && choices.length) choose(choices[highlighted].names);
  if (step) highlighted = Math.min(Math.max(highlighted + step, 0), choices.length - 1);
  if (event.key === "Escape") search.value = "";
  if (step || event.key === "Escape") event.preventDefault();
  drawSpecies();
};
for (const button of document.querySelectorAll("[data-name]")) button.onclick = onSingleClick(() => choose([button.dataset.name]));
byId("accept").onclick = onSingleClick(accept);
byId("nobody").onclick = onSingleClick(answerNobody);
byId("undo").onclick = onSingleClick(undo);
byId("describe").onclick = openDetails;
byId("alike").onclick = () => load("browse", { like: state.current.id });
onChange(draw);
