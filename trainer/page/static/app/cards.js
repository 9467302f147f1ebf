// The first step: which cards, which cameras, which species and which models.

import { keepInAddress } from "../address.js";
import { byId, chosen, element, list, plural, show, write } from "../dom.js";
import { refuse, say } from "../messages.js";
import { ask, askFrom, call, withFile } from "../server.js";
import { browseTo, chosenFolder } from "./folders.js";
import { project, take } from "./project.js";

const DETECT = "/detect";
const UPLOAD = "/upload";
const CAMERAS_NAMED = 60;

let found = null;
let isChoosing = false;
let drawnFor = null;

export function enter() {
  drawnFor = null;
  keepUp();
}

export function keepUp() {
  if (drawnFor !== project.name) begin();
  const isWorking = Boolean(project.job?.task);
  show("projects", !project.name && !found && project.projects.length);
  show("seasons", project.name && !isChoosing);
  show("choose-folder", isChoosing && !found);
  show("choices", isChoosing && found);
  show("while-working", isWorking);
  byId("add-season").disabled = isWorking && !project.fault;
  byId("leave").textContent = isWorking ? "Pause, and open another project" : "Another project";
  list("season-list", project.seasons ?? []);
  list("work-warnings", project.job?.warnings ?? []);
}

function begin() {
  [drawnFor, found, isChoosing] = [project.name, null, !project.name];
  if (project.name) return;
  byId("project-list").replaceChildren(...project.projects.map((name) =>
    element("button", { onclick: () => open(name) }, name)));
  browseTo(project.folder).then(() => project.folder && lookAtCards());
}

async function open(name) {
  const reply = await ask("open", { text: name });
  if (reply) take(reply);
}

async function lookAtCards() {
  say("Looking at the cards…");
  found = await askFrom(byId("use-folder"), "cards", { text: chosenFolder() });
  say("");
  if (found) drawChoices();
  keepUp();
}

function option(name, value, isChecked, title, words) {
  const input = element("input", { type: "radio", name, value, checked: isChecked });
  return element("label", {}, input, " ", element("b", {}, title), " ", element("span", {}, words));
}

function drawChoices() {
  write("found", `${found.folder} has ${plural(found.files, "file")} with pictures.`);
  list("folder-warnings", found.caveats);
  byId("layouts").replaceChildren(...found.layouts.map(({ cameras }, place) => {
    const named = cameras.slice(0, CAMERAS_NAMED).map(([name, files]) => `${name} (${files.toLocaleString("en")})`);
    const more = cameras.length > CAMERAS_NAMED ? " and more" : "";
    return option("layout", place, place === 0, plural(cameras.length, "camera"), named.join(", ") + more);
  }));
  byId("box-sources").replaceChildren(
    option("boxes", DETECT, true, "Let fieldtune find them", "It downloads MegaDetector once. This takes most of the time."),
    ...found.boxFiles.map((name) => option("boxes", name, false, `Use ${name}`, "Choose this if a detector wrote that file.")),
    option("boxes", UPLOAD, false, "Use a file of boxes from elsewhere", "MegaDetector, AddaxAI and SpeciesNet write such a file."),
  );
  show("choose-species", !project.name);
  show("choose-name", !project.name);
  byId("project-name").value = found.name;
  write("kept-in", project.name ? "" : `It is kept in ${project.home}.`);
  drawSpeeds();
}

function drawSpeeds() {
  const detects = chosen("boxes") === DETECT;
  const speeds = found.speeds.filter((speed) => detects || speed.mattersWithBoxes);
  const advised = (detects ? speeds.find((speed) => speed.fitsANight) : speeds[0]) ?? speeds.at(-1);
  show("box-upload", chosen("boxes") === UPLOAD);
  byId("speeds").replaceChildren(...speeds.map((speed) => {
    const title = `${speed.name}: about ${detects ? speed.time : speed.timeWithBoxes}`;
    return option("speed", speed.name, speed === advised, title, detects ? speed.cost : speed.costWithBoxes);
  }));
}

async function readSpecies() {
  const text = byId("species-text").value;
  const { species, error } = await call("species", { text });
  if (text !== byId("species-text").value) return;
  write("species-read", error ?? (species.length ? `${species.length} species: ${species.join(" · ")}` : ""));
}

async function start() {
  const [file] = chosen("boxes") === UPLOAD ? byId("box-upload").files : [];
  if (chosen("boxes") === UPLOAD && !file) return refuse("Choose the file of boxes first.");
  const choices = {
    folder: found.folder,
    pattern: found.layouts[chosen("layout")].pattern,
    speed: chosen("speed"),
    box_file: chosen("boxes"),
    name: byId("project-name").value,
    species: byId("species-text").value,
  };
  const reply = await askFrom(byId("start"), "start", withFile(choices, "boxes", file));
  if (!reply) return;
  drawnFor = null;
  keepInAddress({ step: "cards" }); // the new bursts open on the first queue
  take(reply);
}

function chooseAFolder() {
  [found, isChoosing] = [null, true];
  browseTo(chosenFolder());
  keepUp();
}

byId("use-folder").onclick = lookAtCards;
byId("other-folder").onclick = byId("add-season").onclick = chooseAFolder;
byId("leave").onclick = () => open("");
byId("box-sources").onchange = drawSpeeds;
byId("species-text").oninput = readSpecies;
byId("start").onclick = start;
