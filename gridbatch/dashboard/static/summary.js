// The top of the page: what needs attention, and the cluster in five figures.

import { element } from "./dom.js";
import { bytes, clockTime, count, duration, plural, rate, sum } from "./format.js";
import { LOOKS_KEPT } from "./history.js";
import { jobLink } from "./jobs.js";
import { copies } from "./tables.js";
import { sparkline } from "./widgets.js";
import { isShortOfDisk } from "./workers.js";

const NAMES_LISTED = 4;
const RECENT_SECONDS = 3600;
// So that heartbeats alone draw a flat line.
const QUIET_BYTES_PER_SECOND = 125_000;

export function alerts({ status, storage, activity, taken_at }) {
  const found = [];
  const add = (tone, headline, ...detail) =>
    found.push(element(`p.alert.${tone}`, element("strong", headline), " ", detail));
  const addChunks = (tone, field, condition) => {
    const tables = (storage?.tables ?? []).filter((table) => table[field].length);
    const chunks = plural(
      sum(tables, (table) => table[field].length),
      "chunk",
    );
    const named = (table) => `${table.name} (${copies(table)})`;
    if (tables.length) add(tone, `${chunks} ${condition}`, `in ${listed(tables.map(named))}`);
  };
  const addWorkers = (tone, workers, condition) => {
    const headline = `${plural(workers.length, "worker")} ${condition}`;
    if (workers.length) add(tone, headline, `at ${listed(workers.map((each) => each.address))}`);
  };

  if (!storage) add("failed", "The name node does not answer", `at ${status.namenode_address}`);
  if (storage?.problem) add("failed", "The name node is read-only.", storage.problem);
  addChunks("failed", "lost_chunks", "with no live replica");
  addWorkers("failed", status.dead_workers, "dead");
  if (!status.workers.length) add("warning", "No live worker.", "Jobs wait until one joins.");
  addChunks("warning", "short_chunks", "short of replicas");
  addWorkers("warning", status.workers.filter(isShortOfDisk), "short of disk");
  if (activity.last_failed) {
    const { id, description, submitted_at, seconds } = activity.last_failed;
    const link = element("a", jobLink(id), description);
    const age = duration(Math.max(1, Math.round(taken_at - submitted_at - seconds)));
    const headline = `${plural(activity.num_failed, "job")} failed in the last hour.`;
    add("warning", headline, "The latest: ", link, `, ${age} ago`);
  }
  return found;
}

export function restartNotice({ status, taken_at }) {
  if (!status.has_restarted || taken_at - status.started_at > RECENT_SECONDS) return null;
  const headline = element("strong", "The master restarted");
  return element("p.alert.running", headline, ` at ${clockTime(status.started_at)}`);
}

export function tiles({ status, storage, activity: { running } }, history) {
  const { workers, dead_workers } = status;
  const slots = sum(workers, (worker) => worker.slots);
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

function listed(items) {
  const names = items.slice(0, NAMES_LISTED);
  const others = items.length - names.length;
  return names.join(", ") + (others ? ` and ${count(others)} more` : "");
}
