// Shows one burst's whole frames, with their boxes, zoom and brightness.

import { byId, element, pictureOf } from "./dom.js";

const [viewer, stage, picture, whole, zoom] = ["viewer", "stage", "picture", "whole", "zoom"].map(byId);
let card = null;
let frame = 0;

export const isOpen = () => !viewer.hidden;

export function open(shown, about) {
  if (shown !== card || !isOpen()) {
    [card, frame, zoom.value] = [shown, shown.shown, 1];
  }
  viewer.dataset.about = about;
  viewer.hidden = false;
  draw();
}

export const file = () => card.frames[frame].file;

export function close() {
  viewer.hidden = true;
}

export function step(frames) {
  frame = (frame + frames + card.frames.length) % card.frames.length;
  draw();
}

export function zoomBy(factor) {
  zoom.value = Number(zoom.value) * factor;
  resize();
}

function draw() {
  const { file, time, boxes } = card.frames[frame];
  byId("caption").textContent = `${viewer.dataset.about}\n${[card.site, time, file].filter(Boolean).join(" · ")}`;
  byId("part").hidden = card.frames.every((other) => other.file === file);
  whole.src = pictureOf(card, frame);
  byId("boxes").replaceChildren(...boxes.map((box) => {
    const outline = element("div");
    ["left", "top", "width", "height"].forEach((side, place) => (outline.style[side] = `${100 * box[place]}%`));
    return outline;
  }));
  byId("strip").replaceChildren(...card.frames.map((_, place) =>
    element("button", { ariaCurrent: place === frame, onclick: () => step(place - frame) }, place + 1)));
}

// Zooming keeps the likeliest animal in the middle.
function resize() {
  const fitted = Math.min(stage.offsetWidth, (stage.offsetHeight * whole.naturalWidth) / whole.naturalHeight);
  picture.style.width = `${Math.floor(fitted * zoom.value)}px`;
  const [x, y, width, height] = card.frames[frame].boxes[0] ?? [0, 0, 1, 1];
  stage.scrollTo(
    (x + width / 2) * picture.offsetWidth - stage.clientWidth / 2,
    (y + height / 2) * picture.offsetHeight - stage.clientHeight / 2,
  );
}

whole.onload = zoom.oninput = resize;
byId("close").onclick = close;
byId("brightness").oninput = ({ target }) => (whole.style.filter = `brightness(${target.value})`);
byId("show-boxes").onchange = ({ target }) => (byId("boxes").hidden = !target.checked);
stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2);
}, { passive: false });
stage.onpointermove = (event) => event.buttons === 1 && stage.scrollBy(-event.movementX, -event.movementY);
