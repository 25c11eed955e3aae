// The list of jobs, and beside it the chosen one with its stages and failures.

import { element } from "./dom.js";
import { bytes, clockTime, count, duration, plural, sum } from "./format.js";
import { stageColor, taskName, timeline } from "./timeline.js";
import { badge, bar, note, table } from "./widgets.js";

const FAILURES_LISTED = 5;

export const jobLink = (job) => `#job=${encodeURIComponent(job.id)}`;

// The one in the address, else the newest that runs, else the newest.
export function chosenJobId(jobs) {
  const asked = new URLSearchParams(location.hash.slice(1)).get("job");
  return asked || (jobs.find(isRunning) ?? jobs[0])?.id;
}

export function jobsSection({ jobs, status }, chosenId, detail) {
  if (!chosenId) return [element("h2", "Jobs"), element("div.card", note("No job has run yet."))];
  const ordered = [...jobs.filter(isRunning), ...jobs.filter((job) => !isRunning(job))];
  const list = element(
    "nav",
    ordered.map((job) => listEntry(job, job.id === chosenId)),
  );
  const chosen = detail ? jobDetail(detail, status) : note(`The master has no job ${chosenId}.`);
  return [
    element("h2", "Jobs"),
    element("div.card.split", element("div.job-list", list), element("article", chosen)),
  ];
}

const isRunning = (job) => job.state === "running";

function listEntry(job, isChosen) {
  const total = (field) => sum(job.stages, (stage) => stage[field]);
  return element(
    "a",
    { href: jobLink(job), "aria-current": isChosen },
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

function jobDetail({ report, attempts }, status) {
  const workers = [...status.workers, ...status.dead_workers];
  const addresses = new Map(workers.map((worker) => [worker.id, worker.address]));
  const addressOf = (id) => addresses.get(id) ?? id;
  const deadIds = new Set(status.dead_workers.map((worker) => worker.id));
  return [
    element(
      "div.spread",
      element("h3", report.description, " ", badge(report.state)),
      element("code.muted", report.id),
    ),
    facts(report),
    element(
      "div",
      report.state === "failed" &&
        report.failure &&
        element("pre.failure.failed", report.failure.message),
    ),
    table(
      ["Stage", "Progress", ">Tasks", ">Records", ">Shuffled", ">Time"],
      report.stages.map((stage, index) => stageRow(stage, index, isRunning(report))),
    ),
    element("div", attempts.length > 0 && timeline(report, attempts, addressOf, deadIds)),
    failedAttempts(report, attempts, addressOf),
  ];
}

function facts(report) {
  const values = {
    Time: duration(report.seconds),
    "Records out": count(report.records),
    Shuffled: bytes(report.bytes_shuffled),
    "Read remotely": bytes(report.bytes_read_remote),
    Spilled: bytes(report.bytes_spilled),
    "Peak memory": bytes(report.peak_memory_bytes),
    Retries: count(report.retries),
    "Backup tasks": count(report.backup_tasks),
  };
  const fact = ([name, value]) => element("div", element("dt.label", name), element("dd", value));
  return element("dl", Object.entries(values).map(fact));
}

function stageRow(stage, index, isJobRunning) {
  const figures = [count(stage.records), bytes(stage.bytes_shuffled), duration(stage.seconds)];
  const hasBegun = stage.seconds > 0;
  return element(
    "tr",
    element(
      "td.stage",
      { title: stage.name },
      element(`span.swatch.${stageColor(index)}`),
      `${index + 1}. ${stage.name}`,
    ),
    element(
      "td.progress",
      bar(stage.tasks_done, stage.tasks, stageColor(index), isJobRunning ? stage.tasks_running : 0),
    ),
    element("td.number", `${count(stage.tasks_done)} / ${count(stage.tasks)}`),
    figures.map((text) =>
      hasBegun ? element("td.number", text) : element("td.number.muted", "–"),
    ),
  );
}

function failedAttempts(report, attempts, addressOf) {
  const failed = attempts.filter((attempt) => attempt.failure);
  if (!failed.length) return null;
  const entry = (attempt) => [
    element(
      "p.muted",
      `${taskName(attempt)}, on ${addressOf(attempt.worker)}, after ${duration(attempt.end_seconds)}`,
    ),
    // The job's own failure, which is shown above, repeats that of its last attempt.
    !report.failure?.message.includes(attempt.failure.message) &&
      element("pre.failure.warning", attempt.failure.message),
  ];
  const shown = failed.length > FAILURES_LISTED ? `, the latest ${FAILURES_LISTED} of them` : "";
  return element(
    "div.attempts",
    element("h4.label", plural(failed.length, "failed attempt") + shown),
    failed.slice(-FAILURES_LISTED).map(entry),
  );
}
