// The grid, the queues and the keys. A card shows an answer only once the server has said that it is on disk.

import { byId, element, pictureOf, plural } from "./dom.js";
import * as viewer from "./viewer.js";

const QUEUES = {
  next: ["Next", "The model learns from each answer, and asks what is worth most."],
  teach: ["Teach", "The bursts at the training sites, with those that teach most first."],
  score: ["Score", "A random sample, to say how the model would do at new cameras. Answer each one, even with “Cannot tell”."],
  check: ["Check labels", "The model disagrees with these labels. Give the right one, even if it is the same."],
  doubtful: ["Doubtful", "The model could not decide these."],
  audit: ["Audit", "A random sample of the season, to correct its counts. Answer each one, even with “Cannot tell”."],
  answered: ["Answered", "Your answers, newest first. Any of them can be changed."],
  people: ["People", "A person was found in these bursts. Name any animal beside them, or take a mistaken mark back with “No person”."],
};
const WHAT_FOLLOWS = "Press Ctrl-C in the terminal, which will name the next command.";
const WORDS = { unknown: "cannot tell" };
const NO_PERSON = "no person";
const DIGITS = [..."1234567890"];
const [grid, search] = ["grid", "search"].map(byId);

let state = { species: [], queues: [], standing: "" };
let [queue, skip, cards, current] = ["", 0, [], 0];
const selected = new Set();
const undoable = [];
let highlighted = 0;
let pending = Promise.resolve();

const inWords = (label) => label.split("|").map((name) => WORDS[name] ?? name).join(" + ");
const namesOn = (card) => (card.label ? card.label.split("|") : []);
const isOpen = (card) => !card.isSaving && !card.isDone;
const targets = () => (selected.size ? [...selected] : cards.slice(current, current + 1));

function say(text, isError = false) {
  Object.assign(byId("status"), { textContent: text, className: isError ? "error" : "" });
}

// Requests take turns, so that quick keys and an undo keep their order.
function inTurn(work) {
  pending = pending.then(work).catch((error) => say(error.message, true)).finally(draw);
}

async function call(path, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(`api/${path}`, post).then((response) => response.json()).catch(() => ({
    error: "Not saved: `fieldtune review` has stopped. Start it again, and open its new address.",
  }));
  if (!reply.error) state = { ...state, ...reply };
  return reply;
}

async function load(wanted, skipped = 0) {
  const query = new URLSearchParams({ queue: wanted, skip: skipped, ...(byId("people").checked && { people: "" }) });
  const reply = await call(`page?${query}`);
  if (reply.error) throw new Error(reply.error);
  if (skipped && !reply.cards.length) return load(wanted);
  [queue, skip, cards, current] = [reply.queue, skipped, reply.cards, 0];
  selected.clear();
  viewer.close();
  grid.replaceChildren(...cards.map(cardElement));
  grid.scrollTop = 0;
}

const nextPage = () => inTurn(() => load(queue, skip + cards.filter((card) => ["answered", "people"].includes(queue) || isOpen(card)).length));

// `changes` pairs each card with its names. Returns what would undo them.
async function save(changes, asked, isDone) {
  const before = changes.map(([card]) => [card, namesOn(card)]);
  const answers = changes.map(([card, names]) => ({ burst: card.number, names, seen: card.label }));
  const reply = await call("answers", { queue: asked, answers });
  for (const [card] of changes) {
    card.label = reply.labels?.[card.number] ?? card.label;
    card.isSaving = false;
    if (!reply.error) card.isDone = isDone;
  }
  if (reply.error) throw new Error(reply.error);
  return before;
}

function answer(namesOf) {
  const changes = targets().map((card) => [card, namesOf(card)]).filter(([, names]) => names.length)
    .map(([card, names]) => [card, [...names, ...namesOn(card).filter((name) => name === NO_PERSON)]]);
  if (!changes.length) return;
  const asked = queue;
  changes.forEach(([card]) => (card.isSaving = true));
  inTurn(async () => {
    undoable.push({ asked, changes: await save(changes, asked, true) });
    const replaced = state.replaced.length ? ` That replaces an answer by ${state.replaced.join(" and ")}.` : "";
    say(`Saved ${changes.length > 1 ? plural(changes.length, "burst") : inWords(changes[0][0].label)}.${replaced}`);
  });
  selected.clear();
  const following = [...cards.slice(current), ...cards.slice(0, current)].find(isOpen);
  if (following) current = cards.indexOf(following);
  else viewer.close();
  draw();
}

function nobody() {
  if (byId("people").checked) answer((card) => [...namesOn(card).filter((name) => name !== "person"), NO_PERSON]);
}

// Gives the file in the viewer a card of its own, beside that of the rest of its burst.
function part() {
  const [card, file] = [cards[current], viewer.file()];
  inTurn(async () => {
    const reply = await call("part", { queue, burst: card.number, file });
    if (reply.error) throw new Error(reply.error);
    const parts = [Object.assign(card, reply.parts[0]), reply.parts[1]];
    cards.splice(cards.indexOf(card), 1, ...parts);
    grid.replaceChildren(...cards.map(cardElement));
    current = cards.indexOf(parts.find((own) => own.frames[0].file === file));
    viewer.close();
    say("That file can have its own answer now.");
  });
}

function undo() {
  inTurn(async () => {
    const last = undoable.pop();
    if (!last) return say("There is nothing to undo.");
    await save(last.changes, last.asked, false);
    const undone = last.changes.map(([card]) => card);
    if (!cards.includes(undone[0])) {
      cards = [...undone, ...cards.filter((card) => !undone.some((own) => own.number === card.number))];
      grid.replaceChildren(...cards.map(cardElement));
    }
    current = cards.indexOf(undone[0]);
    say(`Undid ${plural(undone.length, "answer")}.`);
  });
}

function accept() {
  if (cards.some(isOpen) || selected.size) answer((card) => (card.suggestion ? [card.suggestion] : []));
  else nextPage();
}

function move(places, extend = false) {
  const to = Math.min(Math.max(current + places, 0), cards.length - 1);
  if (extend) cards.slice(Math.min(current, to), Math.max(current, to) + 1).forEach((card) => selected.add(card));
  current = to;
}

const toggle = (card) => card && (selected.delete(card) || selected.add(card));

function selectAlike() {
  cards.filter((card) => isOpen(card) && card.suggestion === cards[current].suggestion).forEach((card) => selected.add(card));
}

function view() {
  selected.clear();
  if (cards[current]) viewer.open(cards[current], headline(cards[current]));
}

function headline(card) {
  if (card.label && (card.isDone || !["score", "audit", "check"].includes(queue))) return `✓ ${inWords(card.label)}`;
  return card.suggestion ? `${card.suggestion}?` : "?";
}

function cardElement(card) {
  const onclick = (event) => {
    const place = cards.indexOf(card);
    if (event.shiftKey) move(place - current, true);
    else if (event.ctrlKey || event.metaKey || event.target.type === "checkbox") toggle(cards[(current = place)]);
    else {
      current = place;
      view();
    }
    draw();
  };
  return (card.element = element("li", { className: "card", role: "option", title: card.frames[card.shown].file, onclick },
    element("img", { src: pictureOf(card), alt: `A burst at ${card.site}`, draggable: false }),
    element("input", { type: "checkbox", tabIndex: -1, ariaLabel: "Select" }),
    card.frames.length > 1 ? element("span", { className: "frames" }, plural(card.frames.length, "frame")) : "",
    element("b"),
    element("small", { title: card.why }, card.why)));
}

// The number of letters to add, drop, change or swap, to turn one text into the other.
function slips(one, other) {
  const cost = [...Array(one.length + 1)].map((_, i) => [...Array(other.length + 1)].map((_, j) => i + j));
  for (let i = 1; i <= one.length; i++) {
    for (let j = 1; j <= other.length; j++) {
      const isSwap = i > 1 && j > 1 && one[i - 1] === other[j - 2] && one[i - 2] === other[j - 1];
      const changed = isSwap ? cost[i - 2][j - 2] + 1 : cost[i - 1][j - 1] + (one[i - 1] !== other[j - 1]);
      cost[i][j] = Math.min(changed, cost[i - 1][j] + 1, cost[i][j - 1] + 1);
    }
  }
  return cost[one.length][other.length];
}

// Each choice is the names that it would give, with the words for it.
function choices() {
  const parts = search.value.split("+").map((part) => part.trim());
  const typed = parts.pop();
  const matching = (text) => {
    const plain = (name) => name.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
    const rank = (name) => (plain(name) === plain(text) ? 0 : ` ${plain(name)}`.includes(` ${plain(text)}`) ? 1 : 2);
    const containing = state.species.filter((name) => plain(name).includes(plain(text)));
    if (containing.length) return containing.sort((one, other) => rank(one) - rank(other));
    return state.species.filter((name) => text.length > 3 && slips(plain(name), plain(text)) === 1);
  };
  const earlier = parts.filter(Boolean).map((part) => matching(part)[0] ?? part);
  const found = matching(typed).map((name) => ({ names: [...earlier, name], words: [...earlier, name].join(" + ") }));
  const isNew = typed && !state.species.some((name) => name.toLowerCase() === typed.toLowerCase());
  return isNew ? [...found, { names: [...earlier, typed], words: `New species: ${[...earlier, typed].join(" + ")}` }] : found;
}

function choose(choice) {
  search.value = "";
  search.blur();
  if (choice) answer(() => choice.names);
  draw();
}

function drawChoices() {
  byId("species").replaceChildren(...choices().map((choice, place) =>
    element("button", { className: `choice ${search.value && place === highlighted ? "first" : ""}`, onclick: () => choose(choice) },
      element("kbd", {}, search.value ? "" : DIGITS[place] ?? ""), choice.words)));
  const suggested = new Set(targets().map((card) => card.suggestion).filter(Boolean));
  const isFinished = cards.length > 0 && !cards.some(isOpen) && !selected.size;
  const words = suggested.size > 1 ? "Accept the suggestions" : suggested.size ? `Accept ${[...suggested][0]}` : "No suggestion";
  byId("accept").disabled = !(suggested.size || isFinished);
  byId("accept").lastChild.textContent = isFinished ? "Next page" : words;
  byId("target").textContent = selected.size ? `Label the ${plural(selected.size, "selected burst")} as` : "Label this burst as";
  byId("undo").disabled = !undoable.length;
}

function drawProgress() {
  document.title = `${state.name}: fieldtune review`;
  byId("name").textContent = state.name;
  const showsPeople = byId("people").checked;
  byId("nobody").hidden = !showsPeople;
  byId("queues").replaceChildren(...state.queues.filter(({ name }) => showsPeople || name !== "people").map(({ name, answered, left, needed }) =>
    element("button", { ariaCurrent: name === queue, onclick: () => inTurn(() => load(name)) }, QUEUES[name][0],
      element("small", {}, needed ? `${answered} of ${answered + needed}` : ["teach", "check", "doubtful"].includes(name) ? `${left} left` : name === "people" ? answered + left : answered))));
  const { answered, left, needed } = state.queues.find(({ name }) => name === queue);
  const more = plural(needed, "more answer");
  const wanted = { score: `The score needs ${more}.`, audit: `The counts need ${more}.` }[queue];
  const enough = { score: "The score has enough answers.", audit: "The audit has enough answers." }[queue];
  const isFinished = queue === "next" && !left;
  const words = queue === "next" ? state.standing : (needed ? wanted : enough) ?? `${plural(left, "burst")} left.`;
  byId("needed").textContent = ["answered", "people"].includes(queue) || (isFinished && !cards.length) ? "" : words;
  byId("purpose").textContent = isFinished ? "" : QUEUES[queue][1];
  Object.assign(byId("progress"), { hidden: !needed, max: answered + needed || 1, value: answered });
  Object.assign(byId("empty"), { hidden: cards.length > 0, textContent: isFinished ? `${state.standing} ${WHAT_FOLLOWS}` : "Nothing is waiting in this queue." });
  byId("people-switch").hidden = !(state.people || showsPeople);
  byId("people-switch").lastChild.textContent = `Show the ${plural(state.people, "burst")} with people`;
}

function draw() {
  if (!queue) return;
  cards.forEach((card, place) => {
    const text = headline(card);
    card.element.querySelector("b").textContent = card.isSaving ? "Saving…" : text;
    card.element.querySelector("input").checked = selected.has(card);
    card.element.ariaSelected = selected.has(card);
    card.element.classList.toggle("saved", !card.isSaving && text.startsWith("✓"));
    card.element.classList.toggle("current", place === current);
  });
  cards[current]?.element.scrollIntoView({ block: "nearest" });
  if (viewer.isOpen()) view();
  drawProgress();
  drawChoices();
}

function actionFor({ key, shiftKey }) {
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  const inViewer = viewer.isOpen() && {
    ArrowLeft: () => viewer.step(-1), ArrowRight: () => viewer.step(1), ArrowUp: () => move(-1), ArrowDown: () => move(1),
    "+": () => viewer.zoomBy(1.5), "=": () => viewer.zoomBy(1.5), "-": () => viewer.zoomBy(1 / 1.5), Escape: viewer.close, v: viewer.close,
    s: part,
  }[key];
  if (inViewer) return inViewer;
  if (key in steps) return () => move(steps[key], shiftKey);
  if (DIGITS.includes(key)) return () => choose(choices()[DIGITS.indexOf(key)]);
  return {
    enter: accept, " ": () => toggle(cards[current]), escape: () => selected.clear(), "/": () => search.focus(),
    a: selectAlike, v: view, n: nextPage, l: () => inTurn(() => load(queue)), z: undo, x: nobody,
    b: () => answer(() => ["blank"]), p: () => answer(() => ["person"]), c: () => answer(() => ["unknown"]),
  }[key.toLowerCase()];
}

document.addEventListener("keydown", (event) => {
  const hasModifier = event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "z");
  const isForButton = event.target.matches("button:focus-visible") && ["Enter", " "].includes(event.key);
  const isHeldDown = event.repeat && !event.key.startsWith("Arrow");
  const action = event.target !== search && !hasModifier && !isForButton && actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!isHeldDown) action();
  draw();
});
document.addEventListener("click", (event) => event.detail && event.target !== search && document.activeElement.blur());
search.oninput = () => {
  highlighted = 0;
  drawChoices();
};
search.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) highlighted = Math.min(Math.max(highlighted + step, 0), choices().length - 1);
  if (event.key === "Enter" && !event.isComposing) choose(search.value.trim() && choices()[highlighted]);
  else if (event.key === "Escape") choose(null);
  else if (step) {
    event.preventDefault();
    drawChoices();
  }
};
for (const button of document.querySelectorAll("[data-name]")) button.onclick = () => answer(() => [button.dataset.name]);
Object.entries({ accept, undo, nobody, part, next: nextPage }).forEach(([id, action]) => (byId(id).onclick = action));
byId("people").onchange = () => inTurn(() => load(queue === "people" ? "" : queue));
inTurn(() => load(""));
