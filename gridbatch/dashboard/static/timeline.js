// A job's attempts against time, in a row for each worker.

import { element } from "./dom.js";
import { duration, largest, percent } from "./format.js";
import { badge } from "./widgets.js";

const STAGE_COLORS = 6;
const LANE_PIXELS = 14;
const MOST_ROW_PIXELS = 64;
const MOST_TICKS = 7;
const TICK_SECONDS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800,
];

export const stageColor = (index) => `stage-${index % STAGE_COLORS}`;

export const taskName = (attempt) => `Stage ${attempt.stage + 1}, task ${attempt.task}`;

export function timeline(report, attempts, addressOf, deadIds) {
  const spans = attempts
    .map((attempt) => ({
      attempt,
      start: attempt.start_seconds,
      end: attempt.end_seconds ?? report.seconds,
    }))
    .sort((a, b) => a.start - b.start);
  // The master keeps only a long job's latest attempts, so the axis begins with the first of those.
  const axis = new Axis(spans[0].start, largest(spans.map((span) => span.end)));
  const rows = [...Map.groupBy(spans, (span) => span.attempt.worker)]
    .sort(([a], [b]) => addressOf(a).localeCompare(addressOf(b), "en", { numeric: true }))
    .map(([id, own]) => [
      element(
        "div",
        element("code", addressOf(id)),
        " ",
        deadIds.has(id) && badge("failed", "dead"),
      ),
      workerRow(own, axis),
    ]);
  const labels = axis.ticks.map((tick) =>
    element("text", { x: axis.place(tick), y: 12 }, duration(tick)),
  );
  return [
    element("div.spread", element("h4.label", "Tasks by worker"), legend(attempts)),
    element("div.timeline", rows, element("div"), element("svg.axis", { height: 16 }, labels)),
  ];
}

class Axis {
  constructor(first, last) {
    const least = (last - first) / MOST_TICKS;
    const step = TICK_SECONDS.find((seconds) => seconds >= least) ?? 3600 * Math.ceil(least / 3600);
    this.start = step * Math.floor(first / step);
    this.seconds = step * Math.max(1, Math.ceil((last - this.start) / step));
    const length = Math.round(this.seconds / step) + 1;
    this.ticks = Array.from({ length }, (_, number) => this.start + number * step);
  }

  place(seconds) {
    return percent(seconds - this.start, this.seconds);
  }
}

function workerRow(spans, axis) {
  const laneEnds = [];
  const lanes = spans.map(({ start, end }) => {
    const free = laneEnds.findIndex((laneEnd) => laneEnd <= start);
    const lane = free < 0 ? laneEnds.length : free;
    laneEnds[lane] = end;
    return lane;
  });
  const pixels = Math.min(LANE_PIXELS, MOST_ROW_PIXELS / laneEnds.length);
  const gridLine = (x) => element("line", { x1: x, x2: x, y2: "100%" });
  const box = ({ attempt, start, end }, at) =>
    element(
      `rect.task.${stageColor(attempt.stage)}.is-${attempt.state}.${attempt.is_backup ? "is-backup" : ""}`,
      {
        x: axis.place(start),
        width: percent(Math.max(end - start, axis.seconds / 300), axis.seconds),
        y: lanes[at] * pixels,
        height: pixels,
        rx: 2,
      },
      element(
        "title",
        `${taskName(attempt)}${attempt.is_backup ? " (backup)" : ""}: ${attempt.state}, ${duration(end - start)}`,
      ),
    );
  return element(
    "svg",
    { height: pixels * laneEnds.length },
    axis.ticks.map((tick) => gridLine(axis.place(tick))),
    spans.map(box),
  );
}

function legend(attempts) {
  const kinds = new Set(attempts.flatMap((each) => [each.state, each.is_backup && "backup"]));
  const entries = ["running", "failed", "cancelled", "backup"]
    .filter((kind) => kinds.has(kind))
    .map((kind) => element("span", element(`span.swatch.stage-0.is-${kind}`), kind));
  return element("div.legend.muted", entries);
}
