// Chooses a folder on this computer. The server gives only the names of folders.

import { byId, element } from "../dom.js";
import { ask } from "../server.js";

const path = byId("folder");

export const chosenFolder = () => path.value;

export async function browseTo(folder) {
  const listing = await ask("folders", { text: folder });
  if (!listing) return;
  const link = (name, target) => element("button", { onclick: () => browseTo(target) }, name);
  path.value = listing.path;
  byId("places").replaceChildren(link("↑ Up", listing.parent), ...listing.places.map((place) => link(place, place)));
  byId("folders").replaceChildren(...listing.folders.map((inner) => link(inner.name, inner.path)));
}

path.addEventListener("keydown", ({ key }) => key === "Enter" && byId("use-folder").click());
