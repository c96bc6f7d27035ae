// The time that threads spent inside slow spans, and what is left of the rows in it, as query/tally/tail.rs.

import { firstWhere, groupRows } from "./histories.mjs";
/** @import { Recording } from "./recording.mjs" */
/** @import { Numbers, Span, Tables } from "./types.mjs" */

/** @type {Span[]} */
const NO_PARTS = [];

/** @template {{count: number}} Table */
class Clipped {
  /** @type {number[]} For each new row, the one that it is a part of. */
  origins = [];
  /** @type {Record<string, number[]>} */
  #changed = {};

  /** @param {Table} table */
  constructor(table) {
    this.table = table;
  }

  /** @param {number} origin @param {Partial<Record<keyof Table, number>>} changes The same columns for every row. */
  add(origin, changes = {}) {
    for (const [name, value] of Object.entries(changes)) (this.#changed[name] ??= []).push(Number(value));
    return this.origins.push(origin) - 1;
  }

  finish() {
    const columns = Object.entries(this.table).map(([name, column]) => {
      if (typeof column === "number") return [name, this.origins.length];
      const values = /** @type {Numbers} */ (column);
      return [name, Float64Array.from(this.#changed[name] ?? this.origins.map((row) => values[row]))];
    });
    return /** @type {Table} */ (Object.fromEntries(columns));
  }
}

export class Tail {
  /** @param {Recording} recording @param {number} slowerThan */
  constructor(recording, slowerThan) {
    const { spans, spansSites } = recording.tables;
    this.slowerThan = slowerThan;
    /** @type {Span[][]} For each thread, stretches in time order that do not touch. */
    this.stretches = groupRows(spans.site, spansSites.thread, recording.about.threads.length).map((rows) => {
      /** @type {Span[]} */
      const joined = [];
      const slow = rows.filter((row) => spans.duration[row] > slowerThan);
      for (const row of slow.sort((a, b) => spans.start[a] - spans.start[b])) {
        const [last, end] = [joined.at(-1), spans.start[row] + spans.duration[row]];
        if (last && spans.start[row] <= last[1]) last[1] = Math.max(last[1], end);
        else joined.push([spans.start[row], end]);
      }
      return joined;
    });
    const clipped = {
      samples: this.#clipSamples(recording.tables),
      slices: this.#clipSlices(recording.tables),
      waits: this.#clipWaits(recording.tables),
      syscalls: this.#trim(recording.tables, "syscalls", (row) => !recording.tables.syscalls.isTotal[row]),
      goroutines: this.#trim(recording.tables, "goroutines", () => true),
      // A part of a span would falsify the percentiles.
      spans: this.#trim(recording.tables, "spans", (row, left) => left === spans.duration[row]),
    };
    /** For each row here, the recording's row that it is a part of. */
    this.origins = { waits: clipped.waits.origins, syscalls: clipped.syscalls.origins, spans: clipped.spans.origins };
    const { spanParts, heap, resident, sizes, calls } = recording.tables;
    const [parts, renumbered] = [new Clipped(spanParts), new Map(this.origins.spans.map((row, at) => [row, at]))];
    spanParts.span.forEach((span, row) => renumbered.has(span) && parts.add(row, { span: renumbered.get(span) }));
    // Rows that sum several moments lie in no one span.
    const emptied = Object.entries({ heap, resident, sizes, calls }).map(([name, rows]) => [name, new Clipped(rows)]);
    const all = /** @type {[string, Clipped<{count: number}>][]} */ ([...Object.entries(clipped), ...emptied]);
    /** @type {Tables} */
    this.tables = {
      ...recording.tables,
      ...Object.fromEntries(all.map(([name, rows]) => [name, rows.finish()])),
      spanParts: parts.finish(),
    };
  }

  /** The parts of a thread's stretch of time. @param {number} thread @param {number} from @param {number} until */
  parts(thread, from, until) {
    const stretches = this.stretches[thread];
    let low = firstWhere(stretches.length, (index) => stretches[index][1] > from);
    let parts = NO_PARTS;
    for (; low < stretches.length && stretches[low][0] < until && from < until; low++) {
      if (parts === NO_PARTS) parts = [];
      parts.push([Math.max(from, stretches[low][0]), Math.min(until, stretches[low][1])]);
    }
    return parts;
  }

  /** @param {Tables} tables */
  #clipSamples({ samples, samplesSites }) {
    const clipped = new Clipped(samples);
    samples.time.forEach((time, row) => {
      if (this.parts(samplesSites.thread[samples.site[row]], time, time + 1).length > 0) clipped.add(row);
    });
    return clipped;
  }

  /** @param {Tables} tables */
  #clipSlices({ slices, slicesSites }) {
    const clipped = new Clipped(slices);
    slices.start.forEach((from, row) => {
      for (const [start, end] of this.parts(slicesSites.thread[slices.site[row]], from, from + slices.duration[row]))
        clipped.add(row, { start, duration: end - start });
    });
    return clipped;
  }

  /** @param {Tables} tables */
  #clipWaits({ waits, waitsSites }) {
    const clipped = new Clipped(waits);
    waits.start.forEach((from, row) => {
      if (waits.switches[row] > 1) return;
      const woken = from + waits.blocked[row];
      const resumed = woken + waits.runqueue[row];
      for (const [start, end] of this.parts(waitsSites.thread[waits.site[row]], from, Math.max(resumed, from + 1))) {
        const blocked = Math.max(0, Math.min(woken, end) - start);
        const runqueue = Math.max(0, Math.min(resumed, end) - Math.max(woken, start));
        clipped.add(row, { start, blocked, runqueue, switches: start === from ? waits.switches[row] : 0 });
      }
    });
    return clipped;
  }

  /**
   * For rows that cannot be kept in pieces.
   * @param {Tables} tables @param {"syscalls" | "goroutines" | "spans"} name
   * @param {(row: number, left: number) => boolean} keeps
   */
  #trim(tables, name, keeps) {
    const [rows, { thread }] = [tables[name], tables[`${name}Sites`]];
    const clipped = new Clipped(rows);
    rows.start.forEach((from, row) => {
      const parts = this.parts(thread[rows.site[row]], from, from + Math.max(1, rows.duration[row]));
      if (parts.length === 0) return;
      const left = Math.min(
        rows.duration[row],
        parts.reduce((sum, [start, end]) => sum + end - start, 0),
      );
      if (keeps(row, left)) clipped.add(row, { start: parts[0][0], duration: left });
    });
    return clipped;
  }
}

/** The last one is kept, since other filters change more often. @param {Recording} recording @param {number} least */
export function tailOf(recording, least) {
  const kept = recording.once("tail", () => ({ tail: new Tail(recording, least) }));
  if (kept.tail.slowerThan !== least) kept.tail = new Tail(recording, least);
  return kept.tail;
}
