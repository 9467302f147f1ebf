// The grid of bursts: drawing it, moving in it, selecting, and flipping through a burst in place.

import { byId, element, plural } from "../dom.js";
import { cropOf, isLoaded, play, videoOf } from "./media.js";
import { inWords } from "./names.js";
import { changed, isBrowsing, isRandom, isWaiting, namesOn, onChange, state } from "./state.js";
import * as viewer from "./viewer.js";

const grid = byId("grid");
const elements = new WeakMap();
let playing = null;
let scrolledTo = null;

export const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;
export const isShown = (card) => elements.has(card) && isLoaded(elements.get(card).querySelector(".still"));

export function headline(card) {
  const showsLabel = card.label && (card.isDone || !(isRandom() || state.queue === "check"));
  if (showsLabel) return `✓ ${inWords(namesOn(card))}`;
  if (!card.suggestion.length) return "?";
  return inWords(card.suggestion) + (isBrowsing() || state.queue === "check" ? "" : "?");
}

export function move(places, extendsSelection = false) {
  const from = Math.max(state.cards.indexOf(state.current), 0);
  const to = state.current ? Math.min(Math.max(from + places, 0), state.cards.length - 1) : 0;
  if (extendsSelection) state.cards.slice(Math.min(from, to), Math.max(from, to) + 1).forEach((card) => state.selected.add(card));
  state.current = state.cards[to] ?? null;
}

export function selectAlike() {
  const suggested = state.current && inWords(state.current.suggestion);
  const alike = state.cards.filter((card) => isWaiting(card) && suggested && inWords(card.suggestion) === suggested);
  alike.forEach((card) => state.selected.add(card));
}

export function flip(card) {
  stopPlaying();
  card.flipped = ((card.flipped ?? card.shown) + 1) % card.files.length;
  overlay(card, stillOf(card, card.flipped));
}

export function playOrStop(card) {
  const wasPlaying = playing?.card === card;
  stopPlaying();
  if (wasPlaying) return;
  const display = (place) => overlay(card, card.files[place].isClip ? videoOf(card.files[place]) : stillOf(card, place));
  playing = { card, stop: play(card.files.length, 0, display) };
}

export function stopPlaying() {
  playing?.stop();
  playing = null;
  grid.querySelectorAll(".moving").forEach((layer) => layer.replaceChildren());
}

const stillOf = (card, place) => element("img", { src: cropOf(card.files[place], card.stage), alt: "" });

// The last frame stays beneath until this one has come, or a burst would flicker.
function overlay(card, media) {
  const layer = elements.get(card).querySelector(".moving");
  layer.replaceChildren(...[...layer.children].slice(-1), media);
  return media;
}

function clicked(card, event) {
  const isToggle = event.ctrlKey || event.metaKey || event.target.type === "checkbox" || state.selected.size > 0;
  if (event.target.matches(".play")) playOrStop(card);
  else if (event.shiftKey) move(state.cards.indexOf(card) - state.cards.indexOf(state.current), true);
  else if (event.target.matches(".enlarge") || (card === state.current && !isToggle)) viewer.open();
  else if (isToggle && !state.selected.delete(card)) state.selected.add(card);
  state.current = card;
  changed();
}

function cardElement(card) {
  const file = card.files[card.shown];
  const canPlay = card.files.length > 1 || file.isClip;
  const noun = card.files.every((own) => own.isClip) ? "clip" : "file";
  return element("li", { className: "card", role: "option", title: file.name, onclick: (event) => clicked(card, event) },
    element("div", { className: "frame" },
      element("img", { className: "still", src: cropOf(file, card.crop), alt: `A burst at ${card.site}`, draggable: false }),
      element("div", { className: "moving" }),
      element("input", { type: "checkbox", tabIndex: -1, ariaLabel: "Select" }),
      canPlay && element("button", { className: "play", tabIndex: -1 }, `▶ ${plural(card.files.length, noun)}`),
      element("button", { className: "enlarge", tabIndex: -1, ariaLabel: "See whole frames" }, "⤢")),
    element("b"),
    element("small"));
}

function detailsInWords(card) {
  const ofSpecies = ({ count, sex, age }) => [count, sex, age].filter(Boolean).join(" ");
  return Object.values(card.details).map(ofSpecies).filter(Boolean).join("; ");
}

function draw() {
  for (const card of state.cards) elements.has(card) || elements.set(card, cardElement(card));
  const wanted = state.cards.map((card) => elements.get(card));
  if (wanted.length !== grid.children.length || wanted.some((node, place) => node !== grid.children[place])) {
    grid.replaceChildren(...wanted);
  }
  for (const card of state.cards) {
    const node = elements.get(card);
    node.querySelector("b").textContent = card.isSaving ? "Saving…" : headline(card);
    node.querySelector("small").textContent = [detailsInWords(card), card.why].filter(Boolean).join(" · ");
    node.querySelector("input").checked = state.selected.has(card);
    node.ariaSelected = state.selected.has(card);
    node.classList.toggle("saved", Boolean(card.isDone));
    node.classList.toggle("current", card === state.current);
  }
  if (scrolledTo !== state.current) {
    if (playing?.card !== state.current) stopPlaying();
    scrolledTo = state.current;
    elements.get(state.current)?.scrollIntoView({ block: "nearest" });
  }
}

onChange(draw);
