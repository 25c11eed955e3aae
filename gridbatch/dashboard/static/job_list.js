// The list of jobs, a page at a time, and beside it the chosen one.

import { addressWith, chosen } from "./address.js";
import { element } from "./dom.js";
import { cachingGet } from "./fetching.js";
import { clockTime, duration, sum } from "./format.js";
import { chosenJob, isRunning, jobLink } from "./jobs.js";
import { badge, bar, note } from "./widgets.js";

const getPage = cachingGet();

export async function jobsCard(overview) {
  if (!chosen("job")) return note("No job has run yet.");
  const [{ jobs, older }, job] = await Promise.all([chosenPage(overview), chosenJob(overview)]);
  const ordered = [...jobs.filter(isRunning), ...jobs.filter((each) => !isRunning(each))];
  const turn = (text, before) =>
    element("a.turn", { href: addressWith({ before }), "data-goes-to": "jobs" }, text);
  const list = element(
    "nav",
    ordered.map((each) => listEntry(each, each.id === chosen("job"))),
    !jobs.length && note("No job matches."),
  );
  const turns = element(
    "div.turns",
    chosen("before") && turn("Newest", ""),
    older && turn("Older", older),
  );
  return element(
    "div.split",
    element("div.job-list", element("div.job-window", list), turns),
    element("article", { id: "job" }, job),
  );
}

// A search reads the history, so it is made again only when a job has begun or ended.
async function chosenPage(overview) {
  const [search, before] = [chosen("search"), chosen("before")];
  if (!search && !before) return overview;
  const { epoch, totals, running } = overview.activity;
  const stamp = [epoch, totals, running.map((job) => job.id)];
  const page = await getPage(`jobs?${new URLSearchParams({ search, before })}`, stamp);
  const upToDate = (job) => running.find((each) => each.id === job.id) ?? job;
  return { ...page, jobs: page.jobs.map(upToDate) };
}

function listEntry(job, isChosen) {
  const total = (field) => sum(job.stages, (stage) => stage[field]);
  return element(
    "a",
    { ...jobLink(job.id), "aria-current": isChosen },
    element(
      "div.spread",
      element("span.name", { title: job.description }, job.description),
      badge(job.state),
    ),
    element(
      "div.spread.muted",
      element("span", clockTime(job.submitted_at)),
      duration(job.seconds),
    ),
    isRunning(job) && bar(total("tasks_done"), total("tasks"), "running", total("tasks_running")),
  );
}
