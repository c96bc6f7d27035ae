// Draws one lane of the timeline: what its threads were doing, and below that their spans and system calls.

import { picksTasks } from "../../query/filter.mjs";
import { piecesNear } from "../../query/moments.mjs";
import { layersOf } from "../../query/occupancy.mjs";
import { count } from "../../ui/text.mjs";
import { stateColour } from "../../ui/theme.mjs";
/** @import { Lane } from "../../query/lanes.mjs" */
/** @import { Layer } from "../../query/occupancy.mjs" */
/** @import { Recording } from "../../query/recording.mjs" */
/** @import { Coverage } from "../../query/tracks.mjs" */
/** @import { Session } from "../../ui/session.mjs" */
/** @import { Painter } from "./paint.mjs" */

/** @typedef {{table: "waits" | "spans" | "syscalls", top: number, height: number}} Band */
/** @typedef {Lane & {top: number, height: number, bands: Band[]}} PlacedLane Its bands' tops count from its own. */

export const STATE_HEIGHT = 16;
const BAND_HEIGHT = 12;
const DEEPEST_INDENT = 6;
const LEAST_WIDTH_FOR_TEXT = 30;
/** With more events than this on screen, few would have room for a name. */
const MOST_NAMED = 5000;
const IDLE_OPACITY = 0.3;

/** A lane has a band for each kind of event that its threads have. @param {Recording} recording @param {Lane} lane */
export function bandsOf(recording, { threads }) {
  const tables = /** @type {const} */ (["spans", "syscalls"]).filter((table) =>
    threads.some((thread) => layersOf(recording, table)[thread].length > 0),
  );
  /** @type {Band[]} */
  const bands = tables.map((table, rank) => ({ table, top: STATE_HEIGHT + rank * BAND_HEIGHT, height: BAND_HEIGHT }));
  return [{ table: /** @type {const} */ ("waits"), top: 0, height: STATE_HEIGHT }, ...bands];
}

/** @param {Recording} recording @param {Coverage["states"]} states @returns {[string, Float32Array][]} */
export function coloured(recording, states) {
  return states.flatMap((values, state) => (values ? [[stateColour(recording, state), values]] : []));
}

/**
 * Waits for work are pale, so that those that delay it stand out. The Idle switch takes them away.
 * @param {Session} session @param {Painter} painter @param {Layer[]} layers
 * @param {(states: Coverage["states"]) => void} paint
 */
function paintLayers({ state }, painter, layers, paint) {
  for (const isIdle of state.noIdle ? [false] : [true, false]) {
    const coverage = painter.plot.coverage();
    coverage.addLayers(layers, isIdle);
    painter.context.globalAlpha = isIdle ? IDLE_OPACITY : 1;
    paint(coverage.states);
  }
}

/**
 * Running fills the band, and waiting is a stripe in it, so that work stands out.
 * @param {Session} session @param {Painter} painter @param {number[]} threads @param {number} top
 */
function paintStates(session, painter, threads, top) {
  const [{ recording }, active] = [session.shown, painter.plot.coverage()];
  for (const thread of threads) {
    const [left, right] = recording.lifeOf(thread).map((time) => painter.plot.xOf(time));
    painter.box("line", left, top + STATE_HEIGHT / 2 - 0.5, right - left, 1);
    active.addActive(recording, thread);
  }
  const blocked = threads.flatMap((thread) => layersOf(recording, "waits")[thread]);
  paintLayers(session, painter, blocked, (states) =>
    painter.columns(coloured(recording, states), 1, top + 5, STATE_HEIGHT - 10),
  );
  painter.columns(coloured(recording, active.states), 1, top + 2, STATE_HEIGHT - 4);
}

/**
 * @param {Session} session @param {Painter} painter @param {number[]} threads @param {"spans" | "syscalls"} table
 * @param {number} top
 */
function paintEvents(session, painter, threads, table, top) {
  const [{ recording, query }, { plot }] = [session.shown, painter];
  const layers = threads.flatMap((thread) => layersOf(recording, table)[thread]);
  paintLayers(session, painter, layers, ([parts]) => {
    // A short event must be seen to be clicked, so even the least takes a third of the band.
    if (parts) painter.columns([[table, parts.map((part) => part && 0.3 + 0.7 * part)]], 1, top, BAND_HEIGHT - 1);
  });
  const { lists, start, duration, eventOf } = piecesNear(query, table, threads, plot.span);
  for (const row of lists.flatMap((rows) => (rows.length < MOST_NAMED ? [...rows] : []))) {
    const [left, right] = [plot.xOf(start[row]), plot.xOf(start[row] + duration[row])];
    if (right - left < LEAST_WIDTH_FOR_TEXT) continue;
    painter.box("panel", right - 1, top, 1, BAND_HEIGHT - 1);
    painter.text([eventOf(row).name], "text", left + 3, top + BAND_HEIGHT / 2, right - left - 6);
  }
}

/**
 * In a shared lane, each thread has its name on it.
 * @param {Recording} recording @param {Painter} painter @param {number[]} threads @param {number} top
 */
function paintNames(recording, painter, threads, top) {
  for (const thread of threads) {
    const [left, right] = recording.lifeOf(thread).map((time) => painter.plot.xOf(time));
    if (right - left > 3) painter.box("panel", right - 1, top, 1, STATE_HEIGHT);
    if (right - left < LEAST_WIDTH_FOR_TEXT) continue;
    const [{ tid, name }, { pid, brief }] = [recording.about.threads[thread], recording.processOf(thread)];
    const names = tid === pid ? [brief, brief.slice(brief.lastIndexOf(" ") + 1)] : [name];
    const width = Math.min(right - left, painter.context.measureText(names[0]).width + 6);
    // Stripes of many colours would make the name hard to read.
    painter.box("veil", left, top + 2, width, STATE_HEIGHT - 4);
    painter.text(names, "text", left + 3, top + STATE_HEIGHT / 2, right - left - 6);
  }
}

/** Dims the threads that the filter leaves out, and the time outside slow spans. */
function veilRest(
  /** @type {Session} */ session,
  /** @type {Painter} */ painter,
  /** @type {PlacedLane} */ lane,
  /** @type {number} */ top,
) {
  const [{ query, recording }, { plot }] = [session.shown, painter];
  if (!query.tail && lane.threads.every((thread) => query.selection.threads[thread])) return;
  const kept = plot.coverage();
  for (const thread of lane.threads.filter((each) => query.selection.threads[each])) {
    const parts = query.tail?.parts(thread, ...plot.span) ?? [recording.lifeOf(thread)];
    parts.forEach(([start, end]) => kept.add(0, start, end - start));
  }
  const veiled = Float32Array.from({ length: plot.width }, (_, x) => Number(!kept.states[0]?.[x]));
  painter.columns([["veil", veiled]], 1, top, lane.height);
}

/** @param {Session} session @param {Painter} painter @param {PlacedLane} lane @param {number} top */
export function paintLane(session, painter, lane, top) {
  const [{ recording, query }, { threads, title, isFirst, depth, sharers }] = [session.shown, lane];
  const isKept = threads.some((thread) => query.selection.threads[thread]);
  if (isKept && picksTasks(query.filter)) painter.box("selected", 0, top, painter.plot.left - 4, lane.height);
  const [{ name, tid }, { command, brief }] = [recording.about.threads[threads[0]], recording.processOf(threads[0])];
  const names = title ? [title] : isFirst || !name ? [command, brief] : [name];
  const note = !title ? String(tid) : isFirst ? `${count(sharers)} ×` : "";
  const indent = 10 * (Math.min(depth, DEEPEST_INDENT) + Number(!isFirst && !title));
  painter.caption(names, note, top + STATE_HEIGHT / 2, indent, isFirst && isKept ? "text" : "dim");
  for (const band of lane.bands) {
    if (band.table === "waits") paintStates(session, painter, threads, top);
    else paintEvents(session, painter, threads, band.table, top + band.top);
  }
  if (title) paintNames(recording, painter, threads, top);
  veilRest(session, painter, lane, top);
  const { event } = session;
  const band = event && threads.includes(event.thread) && lane.bands.find(({ table }) => table === event.table);
  if (!band || event.start > painter.plot.span[1] || event.start + event.duration < painter.plot.span[0]) return;
  painter.outline([event.start, event.start + event.duration], top + band.top, band.height - 1);
}
