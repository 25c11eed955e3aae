// How evenly a table is spread over its chunks, by records and by bytes.

import { element } from "./dom.js";
import { bytes, largest, percent, plural, sum } from "./format.js";
import { badge } from "./widgets.js";

const MOST_BARS = 128;
const FEWEST_BAR_PLACES = 16;
const SKEWED_RATIO = 2;
// A chunk below `least` holds up no job, however small the others are.
const MEASURES = [
  { field: "chunk_records", least: 1000, format: (number) => plural(number, "record") },
  { field: "chunk_bytes", least: 2 ** 20, format: bytes },
];

// By the measure that is the more uneven, and by bytes for a plain or a tiny table.
function spread(stored) {
  const [byRecords, byBytes] = MEASURES.map(({ field, least, format }) => {
    const sizes = stored[field];
    const [mean, most] = [sum(sizes) / sizes.length, largest(sizes)];
    // A plain table's chunks are uneven by design: each fills up before the next begins.
    const matters = (size) => stored.index.length > 0 && size >= least;
    const isHeavy = (size) => matters(size) && size > SKEWED_RATIO * mean;
    return { sizes, most, format, isHeavy, ratio: matters(most) ? most / mean : 0 };
  });
  return byRecords.ratio > byBytes.ratio ? byRecords : byBytes;
}

export function largestChunk(stored) {
  const { sizes, most, format, isHeavy, ratio } = spread(stored);
  const times = ratio ? `, ${ratio.toFixed(1)} × the mean` : "";
  return [
    format(most),
    " ",
    isHeavy(most) && badge("warning", "skewed"),
    element("div.muted", most > 0 && `chunk ${sizes.indexOf(most)}${times}`),
  ];
}

// Where chunks outnumber the bars, a bar shows the largest of several, so that no spike is hidden.
export function chunkPicture(stored) {
  const { sizes, format, isHeavy } = spread(stored);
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
      element("title", `Chunk ${at * perBar + own.indexOf(size)}: ${format(size)}`),
    );
  });
  return element("svg", { role: "img", "aria-label": "The size of each chunk" }, bars);
}
