// Each stored table's layout, its replicas' health and a picture of its chunks.

import { element } from "./dom.js";
import { bytes, count, largest, percent, plural, sum } from "./format.js";
import { badge, note, table } from "./widgets.js";

const MOST_BARS = 128;
const FEWEST_BAR_PLACES = 16;
const SKEWED_RATIO = 2;

export function tablesSection({ storage }) {
  const headings = [
    "Table",
    "Index",
    ">Records",
    ">Size",
    "Replicas",
    "Chunk sizes",
    "Largest chunk",
  ];
  const content = storage?.tables.length
    ? table(headings, storage.tables.map(row))
    : note(storage ? "No table is stored yet." : "Unknown until the name node answers.");
  return [element("h2", "Tables"), element("div.card", content)];
}

function row(stored) {
  const sizes = stored.chunk_bytes;
  const mean = sum(sizes) / sizes.length;
  // A plain table's chunks are uneven by design: each fills up before the next begins.
  const isIndexed = stored.index.length > 0;
  const isHeavy = (size) => isIndexed && size > SKEWED_RATIO * mean;
  const most = largest(sizes);
  const order = stored.order_by.length > 0 && `then by ${stored.order_by.join(", ")}`;
  const ratio = isIndexed && most > 0 && `${(most / mean).toFixed(1)} × the mean`;
  return element(
    "tr",
    element(
      "td.text",
      element("span.name", stored.name),
      element(
        "div.muted",
        `${plural(sizes.length, "chunk")}, ${plural(stored.num_segments, "segment")}`,
      ),
    ),
    element(
      "td.text",
      isIndexed ? stored.index.join(", ") : element("span.muted", "none"),
      element("div.muted", order),
    ),
    element("td.number", count(stored.num_records)),
    element("td.number", bytes(sum(sizes))),
    element("td", health(stored), element("div.muted", `${stored.replicas} wanted`)),
    element("td.chunks", chunkPicture(stored, isHeavy)),
    element(
      "td",
      bytes(most),
      " ",
      isHeavy(most) && badge("warning", "skewed"),
      element("div.muted", ratio),
    ),
  );
}

function health({ lost_chunks, under_replicated_chunks, moving_chunks }) {
  const chunks = (numbers) => plural(numbers.length, "chunk");
  if (lost_chunks.length) return badge("failed", `${chunks(lost_chunks)} lost`);
  if (under_replicated_chunks.length)
    return badge("warning", `${chunks(under_replicated_chunks)} short`);
  if (moving_chunks.length) return badge("running", `${chunks(moving_chunks)} moving`);
  return badge("succeeded", "healthy");
}

// Where chunks outnumber the bars, a bar shows the largest of several, so that no spike is hidden.
function chunkPicture(stored, isHeavy) {
  const sizes = stored.chunk_bytes;
  const perBar = Math.ceil(sizes.length / MOST_BARS) || 1;
  const length = Math.ceil(sizes.length / perBar);
  const places = Math.max(length, FEWEST_BAR_PLACES);
  const top = largest(sizes) || 1;
  const barsWithLoss = new Set(stored.lost_chunks.map((chunk) => Math.floor(chunk / perBar)));
  const bars = Array.from({ length }, (_, at) => {
    const own = sizes.slice(at * perBar, (at + 1) * perBar);
    const size = largest(own);
    const height = Math.max(size, top / 30);
    const tone = barsWithLoss.has(at) ? "failed" : isHeavy(size) ? "warning" : "running";
    return element(
      `rect.${tone}`,
      {
        x: percent(at, places),
        width: percent(0.8, places),
        y: percent(top - height, top),
        height: percent(height, top),
      },
      element("title", `Chunk ${at * perBar + own.indexOf(size)}: ${bytes(size)}`),
    );
  });
  return element("svg", { role: "img", "aria-label": "The size of each chunk" }, bars);
}
