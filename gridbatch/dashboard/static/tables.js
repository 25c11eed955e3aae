// Each stored table's layout, its replicas' health and its last write, and one table in full.

import { addressWith, chosen } from "./address.js";
import { chunkPicture, largestChunk } from "./chunks.js";
import { element } from "./dom.js";
import { cachingGet } from "./fetching.js";
import { bytes, clockTime, count, plural, sum } from "./format.js";
import { jobLink } from "./jobs.js";
import { badge, note, table } from "./widgets.js";

const HEADINGS = [
  "Table",
  "Index",
  ">Records",
  ">Size",
  "Replicas",
  "Last write",
  "Chunk sizes",
  "Largest chunk",
];

const getDetail = cachingGet();

export const copies = (stored) => `${stored.replicas_live} of ${stored.replicas_wanted}`;

export async function tablesCard({ storage }) {
  if (!storage) return note("Unknown until the name node answers.");
  if (!storage.tables.length) return note("No table is stored yet.");
  const filter = chosen("filter").trim().toLowerCase();
  const shown = storage.tables.filter(({ name }) => name.toLowerCase().includes(filter));
  if (!shown.length) return note("No table matches.");
  const open = shown.find(({ name }) => name === chosen("table"));
  const detail =
    open && (await getDetail(`table?${new URLSearchParams({ name: open.name })}`, open.last_write));
  const rowsOf = (stored) =>
    stored === open && detail ? [row(stored, true), detailRow(detail)] : [row(stored, false)];
  return table(HEADINGS, shown.flatMap(rowsOf));
}

function row(stored, isOpen) {
  const { name, index, order_by, chunk_bytes, last_write } = stored;
  const toggle = { href: addressWith({ table: !isOpen && name }), "aria-expanded": isOpen };
  return element(
    "tr",
    element(
      "td.text",
      element("a.name", toggle, name),
      element(
        "div.muted",
        `${plural(chunk_bytes.length, "chunk")}, ${plural(stored.num_segments, "segment")}`,
      ),
    ),
    element(
      "td.text",
      index.join(", ") || element("span.muted", "none"),
      element("div.muted", order_by.length > 0 && `then by ${order_by.join(", ")}`),
    ),
    element("td.number", count(stored.num_records)),
    element("td.number", bytes(sum(chunk_bytes))),
    element("td", health(stored), element("div.muted", `${copies(stored)} wanted`)),
    element("td", last_write && [operation(last_write), element("div.muted", timeOf(last_write))]),
    element("td.chunks", chunkPicture(stored)),
    element("td", largestChunk(stored)),
  );
}

function health({ lost_chunks, short_chunks, moving_chunks }) {
  const chunks = (numbers) => plural(numbers.length, "chunk");
  if (lost_chunks.length) return badge("failed", `${chunks(lost_chunks)} lost`);
  if (short_chunks.length) return badge("warning", `${chunks(short_chunks)} short`);
  if (moving_chunks.length) return badge("running", `${chunks(moving_chunks)} moving`);
  return badge("succeeded", "healthy");
}

const timeOf = (version) => clockTime(version.committed_at_us / 1e6);

const operation = ({ operation, job_id }) =>
  job_id ? element("a", jobLink(job_id), operation) : operation;

function detailRow({ fields, history, num_versions }) {
  const fieldRow = ([name, type]) =>
    element("tr", element("td.text", name), element("td.text", element("code", type)));
  const versionRow = (each) =>
    element(
      "tr",
      element("td.number", count(each.version)),
      element("td", timeOf(each)),
      element("td", operation(each)),
      element("td", each.commit_id),
      [each.records_added, each.records_removed, each.num_records].map((number) =>
        element("td.number", count(number)),
      ),
    );
  const part = (title, headings, rows) =>
    element("div", element("h4", title), table(headings, rows));
  const shown = num_versions > history.length ? `, the latest ${history.length} of them` : "";
  const parts = element(
    "div.parts",
    part(plural(fields.length, "field"), ["Field", "Type"], fields.map(fieldRow)),
    part(
      plural(num_versions, "kept version") + shown,
      [">Version", "Committed", "Operation", "Commit id", ">Added", ">Removed", ">Records"],
      history.map(versionRow),
    ),
  );
  return element("tr.detail", element("td", { colspan: HEADINGS.length }, parts));
}
