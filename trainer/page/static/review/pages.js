// Loads a page of a queue, and turns the pages.

import { inAddress, keepInAddress } from "../address.js";
import { byId } from "../dom.js";
import { ask } from "../server.js";
import { busily, isWaiting, state } from "./state.js";
import * as viewer from "./viewer.js";

let loading = Promise.resolve();

export function load(queue, filters = {}, skip = 0) {
  const fetchPage = async () => {
    const query = new URLSearchParams({ ...filters, queue, skip, ...(state.showsPeople && { people: "" }) });
    const reply = await ask(`page?${query}`);
    if (!reply) return;
    if (skip && !reply.cards.length) return void load(queue, filters);
    const { cards, ...about } = reply;
    Object.assign(state, { queue, filters, skip, cards, about, current: cards[0] ?? null });
    state.selected.clear();
    viewer.close();
    byId("grid").scrollTop = 0;
    keepInAddress({ step: inAddress().step, queue, skip, ...filters });
  };
  // Loads take turns, so the last that was asked for is the one that stays.
  loading = loading.then(untilIdle).then(() => busily(fetchPage));
  return loading;
}

async function untilIdle() {
  while (state.isBusy) await new Promise((resume) => setTimeout(resume, 20));
}

// An answered burst leaves its place in a queue, so it is not counted among those to skip.
const stays = (card) => isWaiting(card) || state.queue === "people";

export const reload = () => load(state.queue, state.filters, state.skip);
export const nextPage = () => load(state.queue, state.filters, state.skip + state.cards.filter(stays).length);
export const previousPage = () => load(state.queue, state.filters, Math.max(state.skip - state.about.pageLength, 0));
