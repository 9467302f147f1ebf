// Users' text only ever reaches the page as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The number of frames keeps the browser from showing what it cached before a burst was parted.
export const pictureOf = (card, ...frame) =>
  `pictures/${[card.number, ...frame].join("/")}?of=${card.frames.length}${byId("people").checked ? "&people" : ""}`;
