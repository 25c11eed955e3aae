// The small parts that the sections share.

import { element } from "./dom.js";
import { largest, percent } from "./format.js";

export const badge = (tone, text = tone) => element(`span.badge.${tone}`, text);

export const note = (...text) => element("p.note", text);

// `underWay` is drawn paler, after `done`.
export function bar(done, whole, tone = "running", underWay = 0) {
  return element(
    `svg.bar.${tone}`,
    { "aria-hidden": true },
    element("rect.pale", { width: percent(done + underWay, whole), height: "100%" }),
    element("rect", { width: percent(done, whole), height: "100%" }),
  );
}

// A heading that begins with ">" is over numbers. A narrow screen may show it in each cell.
export function table(headings, rows) {
  const cells = headings.map((text) =>
    text.startsWith(">") ? element("th.number", text.slice(1)) : element("th", text),
  );
  for (const row of rows) {
    [...row.cells].forEach((cell, at) => {
      if (cell.colSpan === 1) cell.dataset.heading = cells[at].textContent;
    });
  }
  const whole = element("table", element("thead", element("tr", cells)), element("tbody", rows));
  return element("div.scroller", whole);
}

// The latest value is at the right edge, and `capacity` values fill the width.
export function sparkline(values, capacity, top) {
  top = Math.max(top, largest(values)) || 1;
  const left = capacity - values.length;
  const points = values
    .map((value, at) => `${left + at},${(1 - value / top).toFixed(3)}`)
    .join(" ");
  return element(
    "svg.sparkline.running",
    { viewBox: `0 0 ${capacity - 1} 1`, preserveAspectRatio: "none", "aria-hidden": true },
    element("polygon", { points: `${left},1 ${points} ${capacity - 1},1` }),
    element("polyline", { points }),
  );
}
