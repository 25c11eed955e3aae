// The top of the page: what needs attention, and the cluster in five figures.

import { element } from "./dom.js";
import { bytes, count, duration, plural, rate, sum } from "./format.js";
import { LOOKS_KEPT } from "./history.js";
import { jobLink } from "./jobs.js";
import { sparkline } from "./widgets.js";
import { isShortOfDisk } from "./workers.js";

const NAMES_LISTED = 4;
const RECENT_SECONDS = 3600;
// So that heartbeats alone draw a flat line.
const QUIET_BYTES_PER_SECOND = 125_000;

export function alerts({ status, storage, jobs, taken_at }) {
  const found = [];
  const add = (tone, headline, ...detail) =>
    found.push(element(`p.alert.${tone}`, element("strong", headline), " ", detail));
  const addChunks = (tone, field, condition) => {
    const tables = (storage?.tables ?? []).filter((table) => table[field].length);
    const chunks = plural(
      sum(tables, (table) => table[field].length),
      "chunk",
    );
    if (tables.length) add(tone, `${chunks} ${condition}`, `in ${listed(tables, "name")}`);
  };
  const addWorkers = (tone, workers, condition) => {
    const headline = `${plural(workers.length, "worker")} ${condition}`;
    if (workers.length) add(tone, headline, `at ${listed(workers, "address")}`);
  };

  if (!storage) add("failed", "The name node does not answer", `at ${status.namenode_address}`);
  if (storage?.problem) add("failed", "The name node is read-only.", storage.problem);
  addChunks("failed", "lost_chunks", "with no live replica");
  addWorkers("failed", status.dead_workers, "dead");
  if (!status.workers.length) add("warning", "No live worker.", "Jobs wait until one joins.");
  addChunks("warning", "under_replicated_chunks", "short of replicas");
  addWorkers("warning", status.workers.filter(isShortOfDisk), "short of disk");
  const endOf = (job) => job.submitted_at + job.seconds;
  const failed = jobs.filter(
    (job) => job.state === "failed" && taken_at - endOf(job) < RECENT_SECONDS,
  );
  if (failed.length) {
    const link = element("a", { href: jobLink(failed[0]) }, failed[0].description);
    const age = duration(Math.max(1, Math.round(taken_at - endOf(failed[0]))));
    const headline = `${plural(failed.length, "job")} failed in the last hour.`;
    add("warning", headline, "The latest: ", link, `, ${age} ago`);
  }
  return found;
}

export function tiles({ status, storage, jobs }, history) {
  const { workers, dead_workers } = status;
  const slots = sum(workers, (worker) => worker.slots);
  const running = jobs.filter((job) => job.state === "running");
  const tasksLeft = sum(
    running.flatMap((job) => job.stages),
    (s) => s.tasks - s.tasks_done,
  );
  const tables = storage?.tables ?? [];
  return [
    tile(
      "Jobs running",
      count(running.length),
      running.length ? `with ${plural(tasksLeft, "task")} to go` : "idle",
    ),
    tile(
      "Live workers",
      count(workers.length),
      `of ${count(workers.length + dead_workers.length)}`,
    ),
    tile(
      "Slots busy",
      count(sum(workers, (worker) => worker.tasks_running)),
      `of ${count(slots)}`,
      sparkline(history.slotsBusy, LOOKS_KEPT, slots),
    ),
    tile(
      "Workers sending",
      history.bytesPerSecond.length ? rate(history.bytesPerSecond.at(-1)) : "–",
      "",
      sparkline(history.bytesPerSecond, LOOKS_KEPT, QUIET_BYTES_PER_SECOND),
    ),
    tile(
      "Stored",
      storage ? bytes(sum(tables, (table) => sum(table.chunk_bytes))) : "–",
      storage && `in ${plural(tables.length, "table")}`,
    ),
  ];
}

function tile(label, value, aside, picture) {
  const figure = element("div", element("span.figure", value), " ", element("span.muted", aside));
  return element("div.tile.card", element("div.label", label), figure, picture);
}

function listed(items, field) {
  const names = items.slice(0, NAMES_LISTED).map((item) => item[field]);
  const others = items.length - names.length;
  return names.join(", ") + (others ? ` and ${count(others)} more` : "");
}
