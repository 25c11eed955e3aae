// Asks the master for news once a second, while the page is in view, and shows it.

import { choose, chosen } from "./address.js";
import { element, show } from "./dom.js";
import { get } from "./fetching.js";
import { clockTime, duration } from "./format.js";
import { History } from "./history.js";
import { jobsCard } from "./job_list.js";
import { alerts, restartNotice, tiles } from "./summary.js";
import { tablesCard } from "./tables.js";
import { badge } from "./widgets.js";
import { workersSection } from "./workers.js";

const PAUSE_MILLISECONDS = 1000;

const history = new History();
const inputs = document.querySelectorAll("input");
let overview = null;

async function showChosen() {
  if (!overview) return;
  const newest = overview.activity.running[0] ?? overview.jobs[0];
  if (newest && !chosen("job")) choose({ job: newest.id });
  const address = location.hash;
  const [jobs, tables] = await Promise.all([jobsCard(overview), tablesCard(overview)]);
  if (address !== location.hash) return; // Something else was chosen in the meantime.
  show("job-card", jobs);
  show("table-card", tables);
}

async function refresh() {
  overview = await get("overview");
  history.add(overview);
  await showChosen();
  const { status, version, taken_at } = overview;
  const found = alerts(overview);
  const uptime = duration(Math.max(1, Math.round(taken_at - status.started_at)));
  show("about", `cluster ${status.cluster_id}, version ${version}, up ${uptime}`);
  show(
    "connection",
    found.length ? badge("warning", "needs attention") : badge("succeeded", "all is well"),
  );
  show("alerts", found, restartNotice(overview));
  show("tiles", tiles(overview, history));
  show("workers", workersSection(overview, history));
  document.title = found.length ? `(${found.length}) gridbatch` : "gridbatch";
  document.body.classList.remove("stale");
}

function showOutage(error) {
  const age = overview && ` What follows is from ${clockTime(overview.taken_at)}.`;
  show("connection", badge("failed", "not connected"));
  show("alerts", element("p.alert.failed", element("strong", error.message), age));
  document.title = "(!) gridbatch";
  document.body.classList.add("stale");
}

function followAddress() {
  for (const input of inputs) input.value = chosen(input.name);
  showChosen().catch(showOutage);
}

function followInput({ target: { name, value } }) {
  choose(name === "search" ? { search: value, before: "" } : { [name]: value });
  showChosen().catch(showOutage);
}

// What is already in the upper half of the window stays where it is.
function goToTarget({ target }) {
  const part = document.getElementById(target.closest("[data-goes-to]")?.dataset.goesTo);
  const top = part?.getBoundingClientRect().top;
  if (top < 0 || top > innerHeight / 2) part.scrollIntoView();
}

addEventListener("hashchange", followAddress);
addEventListener("input", followInput);
addEventListener("click", goToTarget);
followAddress();
for (;;) {
  if (!document.hidden || !overview) await refresh().catch(showOutage);
  await new Promise((resume) => setTimeout(resume, PAUSE_MILLISECONDS));
}
