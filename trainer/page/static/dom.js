// Users' text only ever reaches the page as text nodes.

export const byId = (id) => document.getElementById(id);
export const chosen = (name) => document.querySelector(`input[name=${name}]:checked`)?.value;

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export function show(id, isShown) {
  byId(id).hidden = !isShown;
}

export function write(id, text) {
  byId(id).textContent = text;
}

export function list(id, texts) {
  byId(id).replaceChildren(...texts.map((text) => element("li", {}, text)));
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
