// What the review's modules share. Whoever changes it calls `changed`, and the others draw themselves again.

export const state = {
  queue: "next",
  filters: {},
  skip: 0,
  showsPeople: false,
  cards: [],
  current: null,
  selected: new Set(),
  // True while a page loads or an answer is saved. No answer is taken meanwhile.
  isBusy: false,
  // What the server last said of the queues and the species.
  about: { queues: [], species: [], keys: [], standing: "", people: 0 },
};

const listeners = [];
export const onChange = (listener) => listeners.push(listener);
export const changed = () => listeners.forEach((listener) => listener());

export const isBrowsing = () => state.queue === "browse";
export const isRandom = () => ["score", "audit"].includes(state.queue);
export const namesOn = (card) => (card.label ? card.label.split("|") : []);
export const isWaiting = (card) => !card.isDone;

// Runs a request while nothing else may.
export async function busily(work) {
  state.isBusy = true;
  changed();
  try {
    return await work();
  } finally {
    state.isBusy = false;
    changed();
  }
}
