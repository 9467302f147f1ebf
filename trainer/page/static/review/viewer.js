// Shows the current burst's whole frames and clips, with their boxes, zoom and brightness.

import { byId, element, show, write } from "../dom.js";
import { isLoaded, play, videoOf, wholeOf } from "./media.js";
import { state } from "./state.js";

const [viewer, stage, picture, zoom, brightness] = ["viewer", "stage", "picture", "zoom", "brightness"].map(byId);
let card = null;
let place = 0;
let stopPlaying = null;
let wanted = null;
let title = "";

export const isOpen = () => !viewer.hidden;
export const file = () => card.files[place];
export const isShown = () => [...picture.querySelectorAll("img")].some(isLoaded) || picture.querySelector("video")?.readyState > 1;

export function open() {
  viewer.hidden = false;
}

export function close() {
  pause();
  [viewer.hidden, card, wanted] = [true, null, null];
  picture.replaceChildren();
}

// Follows the current burst. Nothing of the last one stays while this one loads.
export function keepUp(headline) {
  if (!isOpen()) return;
  if (!state.current) return close();
  title = `${headline(state.current)}  ${state.current.why}`;
  if (card === state.current) return drawCaption();
  pause();
  [card, zoom.value, brightness.value] = [state.current, 1, 1];
  picture.replaceChildren();
  brighten();
  display(card.shown);
}

export function step(files) {
  pause();
  display((place + files + card.files.length) % card.files.length);
}

export function playOrPause() {
  if (stopPlaying) return pause();
  stopPlaying = play(card.files.length, place, (next) => display(next, true));
  write("play", "Pause");
}

function pause() {
  stopPlaying?.();
  stopPlaying = null;
  write("play", "Play");
}

function display(next, isPlaying = false) {
  place = next;
  const shown = file();
  const isVideo = shown.isClip && isPlaying;
  const media = isVideo ? videoOf(shown, { controls: true }) : element("img", { src: wholeOf(shown), alt: "The whole frame", draggable: false });
  wanted = media;
  media[isVideo ? "onloadedmetadata" : "onload"] = () => {
    if (media !== wanted) return; // it came too late
    picture.replaceChildren(media, ...(isVideo ? [] : shown.boxes.map(outline)));
    if (isVideo) media.play().catch(() => {});
    resize();
  };
  drawCaption();
  byId("strip").replaceChildren(...card.files.map((_, other) =>
    element("button", { ariaCurrent: other === place, onclick: () => step(other - place) }, other + 1)));
  return media;
}

function drawCaption() {
  write("caption", `${title}\n${[card.site, file().time, file().name].filter(Boolean).join(" · ")}`);
  show("play", card.files.length > 1 || file().isClip);
  show("part", card.files.length > 1);
  show("part-all", card.files.length > 2);
}

function outline({ rect, isDoubted }) {
  const box = element("div", { className: isDoubted ? "box doubted" : "box" }, isDoubted && element("span", {}, "in doubt"));
  ["left", "top", "width", "height"].forEach((side, edge) => (box.style[side] = `${100 * rect[edge]}%`));
  return box;
}

function resize() {
  const media = picture.firstChild;
  if (!media) return;
  const shape = (media.naturalWidth ?? media.videoWidth) / (media.naturalHeight ?? media.videoHeight);
  picture.style.width = `${Math.floor(Math.min(stage.offsetWidth, stage.offsetHeight * shape) * zoom.value)}px`;
}

// The point under the pointer stays where it is. Without a pointer, that is the animal at first, and then the middle.
export function zoomBy(factor, pointer) {
  const [frame, view] = [picture.getBoundingClientRect(), stage.getBoundingClientRect()];
  const [x, y] = pointer ?? [view.left + view.width / 2, view.top + view.height / 2];
  const box = !pointer && frame.width <= view.width && (file().boxes.find((own) => own.isDoubted) ?? file().boxes[0]);
  const [left, top, width, height] = box ? box.rect : [(x - frame.left) / frame.width, (y - frame.top) / frame.height, 0, 0];
  zoom.value *= factor;
  resize();
  const zoomed = picture.getBoundingClientRect();
  stage.scrollBy(zoomed.left + (left + width / 2) * zoomed.width - x, zoomed.top + (top + height / 2) * zoomed.height - y);
}

function brighten() {
  picture.style.setProperty("--brightness", brightness.value);
}

zoom.oninput = () => zoomBy(1);
brightness.oninput = brighten;
byId("close").onclick = close;
byId("play").onclick = playOrPause;
byId("show-boxes").onchange = ({ target }) => picture.classList.toggle("bare", !target.checked);
stage.onpointermove = (event) => {
  if (event.pointerType === "mouse" && event.buttons === 1) stage.scrollBy(-event.movementX, -event.movementY);
};
stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, [event.clientX, event.clientY]);
}, { passive: false });
new ResizeObserver(resize).observe(stage, { box: "border-box" });
