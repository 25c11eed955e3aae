// What takes more than one look to know: link rates, and the recent load.

import { sum } from "./format.js";

export const LOOKS_KEPT = 60;

export class History {
  // By worker id: bytes a second, as `{sent, received}`.
  rates = new Map();
  slotsBusy = [];
  bytesPerSecond = [];
  #previous = null;

  add(overview) {
    const previous = this.#previous;
    const seconds = overview.taken_at - previous?.taken_at;
    this.#previous = overview;
    if (!(seconds > 0)) return;
    const before = new Map(previous.status.workers.map((worker) => [worker.id, worker]));
    this.rates = new Map();
    for (const worker of overview.status.workers) {
      const earlier = before.get(worker.id) ?? worker;
      // A worker that has restarted counts from zero again.
      const rateOf = (field) => Math.max(0, worker[field] - earlier[field]) / seconds;
      this.rates.set(worker.id, { sent: rateOf("bytes_sent"), received: rateOf("bytes_received") });
    }
    keep(
      this.slotsBusy,
      sum(overview.status.workers, (worker) => worker.tasks_running),
    );
    keep(
      this.bytesPerSecond,
      sum([...this.rates.values()], (each) => each.sent),
    );
  }
}

function keep(values, value) {
  if (values.push(value) > LOOKS_KEPT) values.shift();
}
