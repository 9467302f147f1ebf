// The third step: when each camera ran.

import { byId, chosen, element, show } from "../dom.js";
import { ask, askFrom, call, withFile } from "../server.js";
import { goTo, project, take } from "./project.js";

const COLUMNS = ["site", "start", "end", "latitude", "longitude", "utc_offset"];

let rows = [];
let loadedFor = "";
let saving = Promise.resolve();

// What has been typed stays while other steps are visited.
export async function enter() {
  const cards = JSON.stringify([project.name, project.seasons, project.training]);
  if (loadedFor === cards) return;
  const sheet = await ask("deployments");
  if (!sheet) return;
  [rows, loadedFor] = [sheet.rows, cards];
  const wasUploaded = sheet.deployments?.startsWith("uploads/");
  document.querySelector(`input[name=sheet][value=${wasUploaded ? "uploaded" : "typed"}]`).checked = true;
  show("sheet-kept", wasUploaded);
  byId("gap").value = sheet.gap_minutes;
  byId("occasion").value = sheet.occasion_days;
  draw();
}

function draw() {
  show("sheet-typed", chosen("sheet") === "typed");
  show("sheet-uploaded", chosen("sheet") === "uploaded");
  byId("sheet").tBodies[0].replaceChildren(...rows.map((row, place) => element("tr", {},
    element("td", { className: "aside" }, place + 2), // its line in the file, by which a slip is named
    ...COLUMNS.map((column) => element("td", {}, cell(row, column))),
    element("td", { className: "aside" }, row.first ? `${row.first} to ${row.last}` : ""))));
}

function cell(row, column) {
  const oninput = ({ target }) => {
    row[column] = target.value.trim();
    keepDraft();
  };
  return element("input", { value: row[column] ?? "", name: column, ariaLabel: `${row.site} ${column}`, oninput });
}

// Saves take turns, so that the last one stays.
function keepDraft() {
  saving = saving.then(() => call("deployments", { rows }));
}

async function makeTables({ target }) {
  const choices = {
    source: chosen("sheet"),
    rows,
    gap_minutes: Number(byId("gap").value),
    occasion_days: Math.round(byId("occasion").value),
  };
  const [file] = chosen("sheet") === "uploaded" ? byId("sheet-upload").files : [];
  const reply = await askFrom(target, "tables", withFile(choices, "sheet", file));
  if (!reply) return;
  take(reply);
  goTo("results");
}

byId("use-frames").onclick = () => {
  for (const row of rows) Object.assign(row, { start: row.start || row.first || "", end: row.end || row.last || "" });
  keepDraft();
  draw();
};
byId("add-row").onclick = () => {
  rows.push({ site: "" });
  draw();
};
byId("sheet-sources").onchange = draw;
byId("make-tables").onclick = makeTables;
