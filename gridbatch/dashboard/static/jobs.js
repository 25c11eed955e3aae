// One job, with its stages and failures.

import { addressWith, chosen } from "./address.js";
import { element } from "./dom.js";
import { cachingGet } from "./fetching.js";
import { bytes, clockTime, count, duration, plural } from "./format.js";
import { stageColor, taskName, timeline } from "./timeline.js";
import { badge, bar, note, table } from "./widgets.js";

const FAILURES_LISTED = 5;

const getDetail = cachingGet();

export const isRunning = (job) => job.state === "running";

// The attributes of a link to a job.
export const jobLink = (id) => ({ href: addressWith({ job: id }), "data-goes-to": "job" });

export async function chosenJob({ status, activity, taken_at }) {
  const id = chosen("job");
  const path = `jobs/${encodeURIComponent(id)}`;
  const isLive = activity.running.some((job) => job.id === id);
  let detail = await getDetail(path, isLive && taken_at);
  // It may have begun since the overview was taken.
  if (detail && isRunning(detail.report)) detail = await getDetail(path, taken_at);
  return detail ? jobDetail(detail, status) : note(`The master has no job ${id}.`);
}

function jobDetail({ report, attempts }, status) {
  const workers = [...status.workers, ...status.dead_workers, ...status.drained_workers];
  const addresses = new Map(workers.map((worker) => [worker.id, worker.address]));
  const addressOf = (id) => addresses.get(id) ?? id;
  const deadIds = new Set(status.dead_workers.map((worker) => worker.id));
  return [
    element(
      "div.spread",
      element("h3", report.description, " ", badge(report.state)),
      element(
        "code.muted",
        element("a", { href: `#job=${report.id}`, title: "The link to this job" }, report.id),
      ),
    ),
    facts(report),
    element(
      "div",
      report.was_resumed &&
        element("p.alert.running", "The master restarted while this job ran, and took it up again."),
    ),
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
    Started: clockTime(report.submitted_at),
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
  const name = stage.name || "gather"; // Release 0.1.0 left it blank.
  return element(
    "tr",
    element(
      "td.stage",
      { title: name },
      element(`span.swatch.${stageColor(index)}`),
      `${index + 1}. ${name}`,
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
  const timeOf = (attempt) => duration(attempt.end_seconds - attempt.start_seconds);
  const entry = (attempt) => [
    element(
      "p.muted",
      `${taskName(attempt)}, on ${addressOf(attempt.worker)}, failed after ${timeOf(attempt)}`,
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
