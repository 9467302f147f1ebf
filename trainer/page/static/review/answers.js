// Saves and undoes answers. The cursor moves on only once the server has said that an answer is on disk.

import { plural } from "../dom.js";
import { refuse, say } from "../messages.js";
import { ask, call } from "../server.js";
import * as grid from "./grid.js";
import { NO_PERSON, inWords } from "./names.js";
import { busily, isWaiting, namesOn, state } from "./state.js";
import * as viewer from "./viewer.js";

// Nobody sees a new burst and answers it sooner than this, so such a press is a slip.
const SOONEST_MS = 300;

export const undoable = [];
export let lastAnswered = null;
let pressedAt = -Infinity;

export function targets() {
  if (state.selected.size && !viewer.isOpen()) return state.cards.filter((card) => state.selected.has(card));
  return state.current ? [state.current] : [];
}

export function takesAPress() {
  const isTooSoon = performance.now() - pressedAt < SOONEST_MS;
  if (state.isBusy || isTooSoon) {
    say(isTooSoon ? "That press came too soon, and was not used." : "Wait a moment. That press was not used.");
    return false;
  }
  pressedAt = performance.now();
  return true;
}

// Gives each target the names that `namesOf` has for it. Returns whether it was sent.
export function answer(namesOf) {
  const changes = targets().map((card) => ({ card, names: namesOf(card) })).filter(({ names }) => names.length);
  if (!changes.length) {
    say(targets().length ? "There is no suggestion. Type a name, or use a number key." : "No burst is chosen.");
    return false;
  }
  if (!(viewer.isOpen() ? viewer.isShown() : changes.every(({ card }) => grid.isShown(card)))) {
    say("The picture has not loaded, so that press was not used.");
    return false;
  }
  if (!takesAPress()) return false;
  for (const change of changes) change.names = [...change.names, ...namesOn(change.card).filter((name) => name === NO_PERSON)];
  saveAndMoveOn(changes);
  return true;
}

export function answerNobody() {
  answer((card) => [...namesOn(card).filter((name) => name !== "person"), NO_PERSON]);
}

export async function describe(card, names, details) {
  if (await saveUndoably([{ card, names, details }])) say("Saved the count, sex and age.");
}

export async function undo() {
  if (state.isBusy) return say("Wait a moment. That press was not used.");
  const last = undoable.at(-1);
  if (!last) return say("There is nothing to undo.");
  const [{ card, wasDone }] = last.changes;
  if (!(await save(last.changes, last.queue, (change) => change.wasDone))) return;
  undoable.pop();
  const returning = last.changes.map((change) => change.card).filter((own) => !state.cards.includes(own));
  await busily(() => {
    if (last.queue !== state.queue) return;
    state.cards = [...returning, ...state.cards.filter((own) => !returning.some(({ id }) => id === own.id))];
    state.current = wasDone ? state.current : card;
  });
  say(`Undid ${plural(last.changes.length, "answer")}${last.queue === state.queue ? "" : ", in another queue"}.`);
}

// Gives files of the current burst cards of their own, so that each can have its own answer.
export function part(files) {
  const card = state.current;
  if (state.isBusy) return;
  busily(async () => {
    const reply = await ask("part", { queue: state.queue, pictures: files.map((file) => file.picture) });
    if (!reply) return;
    state.cards.splice(state.cards.indexOf(card), 1, ...reply.cards);
    state.selected.delete(card);
    state.current = reply.cards.find((own) => own.files.some((file) => file.picture === files[0].picture));
    say(`The burst is now ${plural(reply.cards.length, "card")}, each with its own answer.`);
  });
}

function saveAndMoveOn(changes) {
  const [from, known] = [state.current, state.about.species];
  return saveUndoably(changes, (replaced) => {
    changes.forEach(({ card }) => state.selected.delete(card));
    lastAnswered = changes.at(-1).card;
    if (state.current === from) state.current = nextWaiting();
    const added = state.about.species.filter((name) => !known.includes(name));
    say([
      `Saved ${changes.length > 1 ? plural(changes.length, "burst") : inWords(namesOn(lastAnswered))}.`,
      added.length ? `${inWords(added)} is a new species.` : "",
      replaced.length ? `That replaces an answer by ${replaced.join(" and ")}.` : "",
    ].join(" "));
  });
}

function nextWaiting() {
  const place = Math.max(state.cards.indexOf(state.current), 0);
  return [...state.cards.slice(place), ...state.cards.slice(0, place)].find(isWaiting) ?? null;
}

function saveUndoably(changes, onSaved = () => {}) {
  const before = changes.map(({ card }) => ({ card, names: namesOn(card), details: card.details, wasDone: card.isDone }));
  return save(changes, state.queue, () => true, (replaced) => {
    undoable.push({ queue: state.queue, changes: before });
    onSaved(replaced);
  });
}

function save(changes, queue, isDoneAfter, onSaved = () => {}) {
  changes.forEach(({ card }) => (card.isSaving = true));
  return busily(async () => {
    const answers = changes.map(({ card, names, details }) => ({ burst: card.id, names, details, seen: card.label }));
    const { error, answers: saved, replaced, ...about } = await call("answers", { queue, answers });
    for (const change of changes) {
      Object.assign(change.card, saved?.[change.card.id], { isSaving: false });
      if (!error) change.card.isDone = isDoneAfter(change);
    }
    if (error) refuse(error);
    if (error) return false;
    Object.assign(state.about, about, queue === state.queue ? {} : { standing: state.about.standing });
    onSaved(replaced);
    return true;
  });
}
