// A burst's pictures and clips, and playing through them.

import { element } from "../dom.js";
import { say } from "../messages.js";
import { state } from "./state.js";

const MS_A_FRAME = 400;

const query = (...pairs) => new URLSearchParams([...pairs, ...(state.showsPeople ? [["people", ""]] : [])]);

export const wholeOf = (file) => `pictures/${file.picture}?${query(["frame", file.frame])}`;

export const cropOf = (file, rect) =>
  `pictures/${file.picture}?${query(["frame", file.frame], ["small", ""], ...(rect ?? []).map((edge) => ["edge", edge]))}`;

export const isLoaded = (image) => image.complete && image.naturalWidth > 0;

// A browser may refuse even the formats that most take, and then gets a converted copy.
export function videoOf(file, properties = {}) {
  const src = `clips/${file.picture}?${query()}`;
  const video = element("video", { src, autoplay: true, muted: true, playsInline: true, ...properties });
  say("Preparing the clip…");
  video.onplaying = () => say("");
  video.onerror = () => {
    video.onerror = () => say(`${file.name} cannot be played. It may be damaged.`);
    video.src = `clips/${file.picture}?${query(["converted", ""])}`;
  };
  return video;
}

// Shows files in turn until the function that it returns is called. `display` gives the element that shows one.
export function play(count, first, display) {
  let isPlaying = true;
  let shown = null;
  const showFrom = (place) => {
    if (!isPlaying) return;
    const goOn = () => showFrom((place + 1) % count);
    shown = display(place);
    if (shown.tagName === "VIDEO") Object.assign(shown, { loop: count === 1, onended: goOn });
    else shown.decode().catch(() => {}).then(() => setTimeout(goOn, MS_A_FRAME));
  };
  showFrom(first);
  return () => {
    isPlaying = false;
    shown.pause?.();
  };
}
