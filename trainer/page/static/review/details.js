// The dialog for a burst's count, sex and age.

import { byId, element } from "../dom.js";
import { refuse } from "../messages.js";
import { describe, lastAnswered } from "./answers.js";
import { wholeOf } from "./media.js";
import { NO_PERSON } from "./names.js";
import { isBrowsing, namesOn, state } from "./state.js";

const NOT_ANIMALS = ["blank", "unknown", NO_PERSON];
const CHOICES = { sex: ["female", "male", "female, male"], age: ["adult", "subadult", "juvenile", "adult, juvenile"] };
const dialog = byId("details");

const namesOf = (card) => (card.label || !isBrowsing() ? namesOn(card) : card.suggestion);

// It is about the current burst if that has a name, and otherwise about the one that was just answered.
export function openDetails() {
  const card = [state.current, lastAnswered].find((own) => state.cards.includes(own) && namesOf(own).length);
  const animals = card ? namesOf(card).filter((name) => !NOT_ANIMALS.includes(name)) : [];
  // The digits of the count would otherwise answer the next burst.
  if (state.isBusy) return refuse("The last answer was still being saved. Press * again.");
  if (!animals.length) return refuse("Name the animal first. Then you can add its count, sex and age.");
  const details = Object.fromEntries(animals.map((name) => [name, { count: "", sex: "", age: "", ...card.details[name] }]));
  const picture = element("img", { src: wholeOf(card.files[card.shown]), alt: "The burst that this is about" });
  byId("details-rows").replaceChildren(picture, ...animals.map((name) => rowFor(name, details[name])));
  byId("details-save").onclick = () => {
    dialog.close();
    describe(card, namesOf(card), details);
  };
  dialog.showModal();
}

function rowFor(name, own) {
  const keep = (key) => ({ target }) => (own[key] = target.value);
  const count = element("input", { type: "number", min: 1, value: own.count, oninput: keep("count") });
  const choice = (key) => element("select", { onchange: keep(key) },
    ...[...new Set(["", ...CHOICES[key], own[key]])].map((word) => new Option(word || "not given", word, false, word === own[key])));
  return element("fieldset", {}, element("legend", {}, name),
    element("label", {}, "Count ", count), element("label", {}, "Sex ", choice("sex")), element("label", {}, "Age ", choice("age")));
}

byId("details-cancel").onclick = () => dialog.close();
dialog.onkeydown = (event) => {
  if (event.key !== "Enter" || event.target.tagName === "BUTTON") return;
  event.preventDefault();
  event.stopPropagation();
  byId("details-save").click();
};
