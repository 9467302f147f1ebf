// The last step: the tables and the reports.

import { byId, element, list, plural, show, write } from "../dom.js";
import { ask } from "../server.js";
import { project } from "./project.js";

const ABOUT = {
  "histories/": "1 is seen, 0 is not seen, and NA is not known. Each column is one occasion, which occasions.csv dates.",
  "counts.csv": "Each species' events at each site.",
  "events.csv": "Each independent event.",
  "to_review.csv": "The events that nobody has named. They are in no count.",
  "effort.csv": "The days that each site's camera ran in each occasion.",
  "recordTable.csv": "The events, as camtrapR takes them.",
  "season-": "A row for each file.",
};
const OUTDATED = "There are newer answers or cards. Make the tables again, in the step before this.";

let drawnAt = null;

const pathOf = (name) => `results/${name.split("/").map(encodeURIComponent).join("/")}`;

export function enter() {
  drawnAt = null;
  keepUp();
}

export async function keepUp() {
  const moment = JSON.stringify([project.name, project.job.task, project.hasNewTables]);
  if (moment === drawnAt) return;
  drawnAt = moment;
  const isMaking = project.job.task === "tables" && !project.hasNewTables;
  const { summary, standing = "" } = (isMaking ? null : await ask("results")) ?? {};
  write("checked", standing);
  write("no-results", summary ? "" : isMaking ? "The tables will appear here." : "There are no tables yet. Make them in the step before this.");
  show("results", summary);
  if (summary) draw(summary);
}

function draw(summary) {
  const events = Object.values(summary.events).reduce((sum, count) => sum + count, 0);
  const days = plural(Math.round(summary.camera_days), "camera day");
  write("in-all", `${plural(events, "event")} at ${plural(summary.sites, "site")}, in ${days}`);
  list("result-warnings", [...(summary.isOutdated ? [OUTDATED] : []), ...summary.caveats, ...project.job.warnings]);
  write("results-folder", `These files are also in ${summary.folder}.`);
  show("model-report", project.job.task !== "tables");
  const [select, tables] = [byId("table-name"), summary.files.filter((name) => name.endsWith(".csv"))];
  const shown = tables.includes(select.value) ? select.value : "counts.csv";
  select.replaceChildren(...tables.map((name) => new Option(name, name, false, name === shown)));
  drawTable();
}

async function drawTable() {
  const name = byId("table-name").value;
  byId("table-download").href = pathOf(name);
  const table = await ask(pathOf(name));
  if (!table || name !== byId("table-name").value) return;
  const about = Object.entries(ABOUT).find(([start]) => name.startsWith(start))?.[1] ?? "";
  write("table-about", `${about} ${table.isCut ? "Only its start is shown here." : ""}`);
  byId("table").replaceChildren(...table.rows.map((cells, place) =>
    element("tr", {}, ...cells.map((cell) => element(place ? "td" : "th", {}, cell)))));
}

byId("table-name").onchange = drawTable;
