// Each worker's slots, memory, disk and link, against their limits.

import { element } from "./dom.js";
import { bytes, plural, rate } from "./format.js";
import { badge, bar, note, table } from "./widgets.js";

const LEAST_FREE_DISK = 0.05;
// What each of a worker's processes may take beyond its limit.
const PROCESS_BYTES = 150 * 2 ** 20;

export const isShortOfDisk = (worker) =>
  worker.disk_free_bytes < LEAST_FREE_DISK * worker.disk_total_bytes;

export function workersSection({ status, storage }, history) {
  const nodes = new Map((storage?.nodes ?? []).map((node) => [node.id, node]));
  const byAddress = (workers) =>
    workers.toSorted((a, b) => a.address.localeCompare(b.address, "en", { numeric: true }));
  const rows = [
    byAddress(status.dead_workers).map((worker) => deadRow(worker, nodes.get(worker.id))),
    byAddress(status.workers).map((worker) =>
      liveRow(worker, nodes.get(worker.id), history.rates.get(worker.id)),
    ),
    byAddress(status.drained_workers).map((worker) =>
      absentRow(worker, badge("cancelled", "drained"), "It has stopped, and held nothing."),
    ),
  ].flat();
  const content = rows.length
    ? table(["Worker", "State", "Slots", "Memory", "Disk", "Sending", "Receiving", ">Holds"], rows)
    : note(
        "No worker has joined. Start one with ",
        element("code", "gridbatch node --role worker"),
        ".",
      );
  return [element("h2", "Workers"), element("div.card", content)];
}

function nameCell(worker) {
  const rack = worker.rack ? `, rack ${worker.rack}` : "";
  return element(
    "td",
    element("code.name", worker.address),
    element("div.muted", worker.id + rack),
  );
}

function deadRow(worker, node) {
  const fate = node?.alive
    ? "It takes no tasks. Its replicas will be copied anew unless it is back soon."
    : "It takes no tasks, and its replicas no longer count.";
  return absentRow(worker, badge("failed", "dead"), fate);
}

function absentRow(worker, state, fate) {
  const explanation = element("td.muted", { colspan: 6 }, fate);
  return element("tr", nameCell(worker), element("td", state), explanation);
}

function liveState(node) {
  if (node?.drained) return badge("cancelled", "drained");
  return node?.draining ? badge("warning", "draining") : badge("succeeded", "live");
}

function liveRow(worker, node, rates) {
  const { tasks_running, slots, memory_used_bytes, memory_bytes, disk_total_bytes } = worker;
  const isOverMemory = memory_used_bytes > memory_bytes + (slots + 1) * PROCESS_BYTES;
  const diskTaken = disk_total_bytes - worker.disk_free_bytes;
  return element(
    "tr",
    nameCell(worker),
    element("td", liveState(node)),
    gauge(`${tasks_running}`, `of ${plural(slots, "slot")}`, bar(tasks_running, slots)),
    gauge(
      bytes(memory_used_bytes),
      `of ${bytes(memory_bytes)}`,
      bar(memory_used_bytes, memory_bytes, isOverMemory ? "warning" : "running"),
    ),
    gauge(
      bytes(diskTaken),
      `of ${bytes(disk_total_bytes)}`,
      bar(diskTaken, disk_total_bytes, isShortOfDisk(worker) ? "warning" : "running"),
    ),
    linkGauge(rates?.sent, worker.link_bytes_per_second),
    linkGauge(rates?.received, worker.link_bytes_per_second),
    element("td.number", node ? bytes(node.disk.used_bytes) : "–"),
  );
}

function linkGauge(used, limit) {
  const text = used === undefined ? "–" : rate(used);
  return limit ? gauge(text, `of ${rate(limit)}`, bar(used ?? 0, limit)) : gauge(text, "no limit");
}

function gauge(used, limit, picture) {
  return element("td.gauge", element("div", used, " ", element("span.muted", limit)), picture);
}
