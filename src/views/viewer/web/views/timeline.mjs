// The timeline: the whole run in a strip, then the heap and each thread over the chosen range. Dragging chooses it.

import { picksTasks } from "../query/filter.mjs";
import { heapHistory } from "../query/heap.mjs";
import { STATE } from "../query/recording.mjs";
import { Coverage } from "../query/tracks.mjs";
import { button, div, fill, make, onResize, prepare, span, styled } from "../ui/dom.mjs";
import { swatch } from "../ui/parts.mjs";
import { duration, moment, quantity } from "../ui/text.mjs";
import { stateColour } from "../ui/theme.mjs";
import { hideTooltip, showTooltip } from "../ui/tooltip.mjs";
import { createThreads } from "./threads.mjs";
import { AXIS_HEIGHT, GUTTER, Painter } from "./timeline_paint.mjs";
/** @import { Recording } from "../query/recording.mjs" */
/** @import { Span } from "../query/types.mjs" */
/** @import { Session } from "../ui/session.mjs" */

const CHART_HEIGHT = 32;
const RIGHT_MARGIN = 16;
const LEAST_DRAG = 4;

/**
 * Lets a drag across a canvas choose a range of time. Anything less is a click.
 * @param {Session} session @param {HTMLElement} canvas @param {HTMLElement} band Shows the drag.
 * @param {(x: number) => number} timeAt @param {(event: PointerEvent) => void} [onClick]
 */
function chooseByDragging(session, canvas, band, timeAt, onClick) {
  let start = NaN;
  /** @param {PointerEvent} event */
  const ends = ({ offsetX }) => [start, Math.max(GUTTER, Math.min(offsetX, canvas.clientWidth))].sort((a, b) => a - b);
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [left, right] = ends(event);
    if (!(start >= GUTTER && right - left >= LEAST_DRAG)) return;
    band.hidden = false;
    fill(
      styled(band, { left: `${left}px`, width: `${right - left}px` }),
      span("", duration(timeAt(right) - timeAt(left))),
    );
  });
  const stop = () => ([start, band.hidden] = [NaN, true]);
  canvas.addEventListener("pointercancel", stop);
  canvas.addEventListener("pointerup", (event) => {
    const [[left, right], wasPressed, wasDragged] = [ends(event), start >= 0, !band.hidden];
    stop();
    if (wasDragged && right - left >= LEAST_DRAG) session.setRange(timeAt(left), timeAt(right));
    else if (wasPressed && !wasDragged) onClick?.(event);
  });
  canvas.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      const [from, until] = session.span;
      const [pivot, factor] = [Math.max(from, Math.min(timeAt(event.offsetX), until)), event.deltaY < 0 ? 0.8 : 1.25];
      session.setRange(pivot - (pivot - from) * factor, pivot + (until - pivot) * factor, true);
    },
    { passive: false },
  );
}

/** One entry for each colour in use. @param {Recording} recording */
function legendOf(recording) {
  const { waits, waitsSites } = recording.tables;
  const reasons = new Set(waitsSites.reason);
  /** @type {Map<string, string[]>} */
  const names = new Map([["cpu", ["cpu"]]]);
  if (waits.count > 0) names.set("runqueue", ["run queue"]);
  recording.about.reasons.forEach((name, reason) => {
    const colour = stateColour(recording, STATE.blocked + reason);
    if (reasons.has(reason) && !["preempted", "starting", "traced"].includes(name))
      names.set(colour, [...(names.get(colour) ?? []), name]);
  });
  return [...names].map(([colour, all]) => span("", swatch(colour), all.join(", ")));
}

/** @param {Session} session */
export function createTimeline(session) {
  const [whole, zoomed] = [make("canvas", { ariaLabel: "Whole run" }), make("canvas", { ariaLabel: "Chosen range" })];
  const [band, legend] = [Object.assign(div("band"), { hidden: true }), div("legend")];
  // Asking the element each time would lay the page out again.
  let plotWidth = 0;
  const width = () => plotWidth;
  /** @param {Span} times @param {number} x */
  const timeIn = ([from, until], x) => from + ((x - GUTTER) / width()) * (until - from);
  /** @param {number} x */
  const timeAt = (x) => timeIn(session.span, x);
  const threads = createThreads(session, width, timeAt);
  const toggle = button("quiet", () => session.update({ hidesThreads: !session.state.hidesThreads }, true));
  const element = make(
    "section",
    { className: "timeline", ariaLabel: "Timeline" },
    whole,
    zoomed,
    threads.element,
    div("timeline-foot", toggle, legend, span("dim", "Drag to choose a range")),
    band,
  );
  chooseByDragging(session, whole, band, (x) => timeIn(session.shown.recording.bounds, x));
  chooseByDragging(session, zoomed, band, timeAt);
  chooseByDragging(session, threads.canvas, band, timeAt, threads.click);
  let [activity, activityKey, drawnKey] = [new Coverage([0, 1], 1), "", ""];
  let heap = new Float64Array(0);

  const drawWhole = () => {
    const { recording, query } = session.shown;
    const key = JSON.stringify([
      session.state.showsBefore,
      width(),
      query.filter.pids,
      query.filter.tids,
      query.filter.comms,
    ]);
    if (key !== activityKey) {
      [activity, activityKey] = [new Coverage(recording.bounds, width()), key];
      query.selection.threads.forEach((isKept, thread) => isKept && activity.addThread(recording, thread, false));
    }
    const painter = new Painter(
      prepare(whole, GUTTER + width(), CHART_HEIGHT + 6),
      recording,
      recording.bounds,
      width(),
    );
    const layers = painter.layersOf(activity);
    const highest = Math.max(
      1,
      ...Array.from({ length: width() }, (_, x) => layers.reduce((sum, [, values]) => sum + values[x], 0)),
    );
    painter.box("well", GUTTER, 6, width(), CHART_HEIGHT);
    painter.columns(layers, highest, 6, CHART_HEIGHT);
    painter.caption(picksTasks(query.filter) ? "Whole run, chosen threads" : "Whole run", "", 6 + CHART_HEIGHT / 2);
    if (!session.state.time) return;
    const [left, right] = session.span.map((time) => painter.xOf(time));
    painter.box("veil", GUTTER, 6, left - GUTTER, CHART_HEIGHT);
    painter.box("veil", right, 6, GUTTER + width() - right, CHART_HEIGHT);
    painter.context.strokeStyle = painter.colour("accent");
    painter.context.lineWidth = 2;
    painter.context.strokeRect(left, 6, Math.max(1, right - left - 1), CHART_HEIGHT - 1);
  };

  const drawZoomed = () => {
    const { recording, query } = session.shown;
    const hasHeap = recording.tables.heap.count > 0 && recording.builtIn("peak-bytes");
    const context = prepare(zoomed, GUTTER + width(), AXIS_HEIGHT + (hasHeap ? CHART_HEIGHT + 4 : 0));
    const painter = new Painter(context, recording, session.span, width());
    painter.axis(0);
    heap = new Float64Array(0);
    if (!hasHeap) return;
    const history = heapHistory(query, width());
    heap = history.highest;
    painter.box("well", GUTTER, AXIS_HEIGHT, width(), CHART_HEIGHT);
    painter.columns([["heap", heap]], history.peak, AXIS_HEIGHT, CHART_HEIGHT);
    painter.caption("Heap", `up to ${quantity(history.peak, "bytes")}`, AXIS_HEIGHT + CHART_HEIGHT / 2);
  };

  /** @param {Span} times @param {number} x */
  const momentIn = (times, x) => moment(timeIn(times, x), (times[1] - times[0]) / width());
  whole.addEventListener("pointermove", (event) => {
    const { recording } = session.shown;
    const x = Math.floor(event.offsetX - GUTTER);
    // Without context switches, the chart only shows where samples fell.
    if (x < 0 || x >= width() || !recording.builtIn("wall")) return hideTooltip();
    const [running, ready] = [STATE.cpu, STATE.runqueue].map((state) => activity.states[state]?.[x].toFixed(2));
    showTooltip(event, momentIn(recording.bounds, event.offsetX), [
      ["Threads on a CPU", running],
      ["In the run queue", ready],
    ]);
  });
  zoomed.addEventListener("pointermove", (event) => {
    const size = heap[Math.floor(event.offsetX - GUTTER)];
    if (size === undefined) hideTooltip();
    else showTooltip(event, momentIn(session.span, event.offsetX), [["Heap", quantity(size, "bytes")]]);
  });
  for (const canvas of [whole, zoomed]) canvas.addEventListener("pointerleave", hideTooltip);

  const render = () => {
    const {
      state,
      shown: { recording, query },
    } = session;
    element.hidden = !session.recordings.every(({ hasTimes }) => hasTimes);
    plotWidth = Math.max(50, document.body.clientWidth - GUTTER - RIGHT_MARGIN);
    const key = JSON.stringify([
      query.filter,
      state.showsBefore,
      state.hidesThreads,
      document.documentElement.dataset.theme,
      width(),
    ]);
    if (element.hidden || key === drawnKey) return;
    drawnKey = key;
    drawWhole();
    drawZoomed();
    threads.render();
    fill(toggle, `${state.hidesThreads ? "▸ Show" : "▾ Hide"} threads`);
    fill(legend, ...legendOf(recording));
  };
  onResize(element, render);
  return { element, render };
}
