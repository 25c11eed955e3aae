// Asks the master for news once a second, while the page is in view, and shows it.

import { element, show } from "./dom.js";
import { clockTime } from "./format.js";
import { History } from "./history.js";
import { chosenJobId, jobsSection } from "./jobs.js";
import { alerts, tiles } from "./summary.js";
import { tablesSection } from "./tables.js";
import { badge } from "./widgets.js";
import { workersSection } from "./workers.js";

const PAUSE_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 15_000;

const history = new History();
let overview = null;
let detail = null;

// Gives null for what the master does not know.
async function get(path) {
  const response = await fetch(`data/${path}`, {
    signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
  }).catch(() => Promise.reject(new Error("The master does not answer.")));
  if (response.ok) return response.json();
  if (response.status === 404) return null;
  throw new Error(await response.text());
}

async function showJobs() {
  const id = chosenJobId(overview.jobs);
  const state = overview.jobs.find((job) => job.id === id)?.state;
  const isSettled =
    detail?.report.id === id && detail?.report.state === state && state !== "running";
  if (id && !isSettled) {
    const fetched = await get(`jobs/${encodeURIComponent(id)}`);
    if (id !== chosenJobId(overview.jobs)) return; // Another was chosen in the meantime.
    detail = fetched;
  }
  show("jobs", jobsSection(overview, id, detail));
}

async function refresh() {
  overview = await get("overview");
  history.add(overview);
  await showJobs();
  const found = alerts(overview);
  show("about", `cluster ${overview.status.cluster_id}, version ${overview.version}`);
  show(
    "connection",
    found.length ? badge("warning", "needs attention") : badge("succeeded", "all is well"),
  );
  show("alerts", found);
  show("tiles", tiles(overview, history));
  show("workers", workersSection(overview, history));
  show("tables", tablesSection(overview));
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

addEventListener("hashchange", () => overview && showJobs().catch(showOutage));
for (;;) {
  if (!document.hidden || !overview) await refresh().catch(showOutage);
  await new Promise((resume) => setTimeout(resume, PAUSE_MILLISECONDS));
}
