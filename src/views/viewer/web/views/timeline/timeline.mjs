// The timeline: the whole run in a strip, then memory and each thread over the chosen range. Dragging chooses it.

import { picksTasks } from "../../query/filter.mjs";
import { heapHistory } from "../../query/heap.mjs";
import { STATE } from "../../query/recording.mjs";
import { residentHistory } from "../../query/resident.mjs";
import { button, div, fill, make, onResize, prepare, span } from "../../ui/dom.mjs";
import { swatch } from "../../ui/parts.mjs";
import { count, moment, quantity } from "../../ui/text.mjs";
import { isDark, stateColour } from "../../ui/theme.mjs";
import { hideTooltip, showTooltip } from "../../ui/tooltip.mjs";
import { chooseByDragging } from "./dragging.mjs";
import { coloured } from "./lane_paint.mjs";
import { AXIS_HEIGHT, Painter, Plot } from "./paint.mjs";
import { createThreads } from "./threads.mjs";
/** @import { Query } from "../../query/query.mjs" */
/** @import { Recording } from "../../query/recording.mjs" */
/** @import { Session } from "../../ui/session.mjs" */

/** @typedef {{name: string, colour: string, peak: number, highest: Float64Array, remark?: string | false}} Chart */

const STRIP_TOP = 6;
const STRIP_HEIGHT = 32;
const CHART_HEIGHT = 22;
const CHART_GAP = 3;

/** One entry for each colour in use. @param {Recording} recording */
function legendOf(recording) {
  const { waits, waitsSites, spans, syscalls } = recording.tables;
  const reasons = new Set(waitsSites.reason);
  /** @type {Map<string, string[]>} */
  const names = new Map([["cpu", ["cpu"]]]);
  if (waits.count > 0) names.set("runqueue", ["run queue"]);
  recording.about.reasons.forEach((name, reason) => {
    const colour = stateColour(recording, STATE.blocked + reason);
    if (reasons.has(reason) && !["preempted", "starting", "traced"].includes(name))
      names.set(colour, [...(names.get(colour) ?? []), name]);
  });
  if (spans.count > 0) names.set("spans", ["spans"]);
  if (syscalls.count > 0) names.set("syscalls", ["system calls"]);
  const entries = [...names].map(([colour, all]) => span("", swatch(colour), all.join(", ")));
  return [...entries, waitsSites.isIdle.includes(1) && span("", "pale: idle")];
}

/** Memory belongs to no span, so it is drawn whole under that filter. @param {Query} query @param {number} columns */
function chartsOf(query, columns) {
  const [whole, { tables }] = [query.tail ? query.with({ slowerThan: null }) : query, query.recording];
  /** @type {Chart[]} */
  const charts = [];
  if (tables.sizes.count > 0) {
    const { unmeasured, measured, ...history } = residentHistory(whole, columns);
    const remark = unmeasured > 0 && `${count(unmeasured)} of ${count(measured + unmeasured)} processes had no reading`;
    charts.push({ name: "Resident", colour: "resident", ...history, remark });
  }
  if (tables.heap.count > 0 && whole.builtIn("peak-bytes"))
    charts.push({ name: "Heap", colour: "heap", ...heapHistory(whole, columns) });
  return charts;
}

/** The strip of the whole run. @param {Session} session @param {() => Plot} plot */
function createStrip(session, plot) {
  const canvas = make("canvas", { ariaLabel: "Whole run" });
  /** The strip stays the same while the range changes. */
  const picture = make("canvas", "");
  let [activity, pictureKey] = [plot().coverage(), ""];
  const drawPicture = () => {
    const [{ recording, query }, { left, right, width }] = [session.shown, plot()];
    activity = plot().coverage();
    query.selection.threads.forEach((isKept, thread) => isKept && activity.addActive(recording, thread));
    const painter = new Painter(prepare(picture, right, STRIP_TOP + STRIP_HEIGHT), plot());
    const layers = coloured(recording, activity.states);
    const sums = Array.from({ length: width }, (_, x) => layers.reduce((sum, [, values]) => sum + values[x], 0));
    painter.box("well", left, STRIP_TOP, width, STRIP_HEIGHT);
    painter.columns(layers, Math.max(1, ...sums), STRIP_TOP, STRIP_HEIGHT);
    const names = picksTasks(query.filter) ? ["Whole run, chosen threads", "Chosen threads"] : ["Whole run"];
    painter.caption(names, "", STRIP_TOP + STRIP_HEIGHT / 2);
  };
  const draw = () => {
    const [{ showsBefore, pids, tids, comms }, { left, right }] = [session.state, plot()];
    const key = JSON.stringify([showsBefore, right, pids, tids, comms, isDark(), devicePixelRatio]);
    if (key !== pictureKey) drawPicture();
    pictureKey = key;
    const painter = new Painter(prepare(canvas, right, STRIP_TOP + STRIP_HEIGHT), plot());
    painter.context.drawImage(picture, 0, 0, right, STRIP_TOP + STRIP_HEIGHT);
    if (!session.state.time) return;
    const [start, end] = session.span.map((time) => plot().xOf(time));
    painter.box("veil", left, STRIP_TOP, start - left, STRIP_HEIGHT);
    painter.box("veil", end, STRIP_TOP, right - end, STRIP_HEIGHT);
    painter.outline(session.span, STRIP_TOP, STRIP_HEIGHT - 1);
  };
  canvas.addEventListener("pointermove", (event) => {
    const x = Math.floor(event.offsetX - plot().left);
    // Without context switches, the chart only shows where samples fell.
    if (x < 0 || x >= plot().width || !session.shown.recording.builtIn("wall")) return hideTooltip();
    const [running, ready] = [STATE.cpu, STATE.runqueue].map((state) => activity.states[state]?.[x].toFixed(2));
    showTooltip(event, moment(plot().timeAt(event.offsetX), plot().step), [
      ["Threads on a CPU", running],
      ["In the run queue", ready],
    ]);
  });
  return { canvas, draw };
}

/** The axis and the charts of memory. @param {Session} session @param {() => Plot} plot */
function createCharts(session, plot) {
  const canvas = make("canvas", { ariaLabel: "Chosen range" });
  /** @type {Chart[]} */
  let charts = [];
  const draw = () => {
    const [{ recording, query }, { left, right, width }] = [session.shown, plot()];
    charts = chartsOf(query, width);
    const painter = new Painter(
      prepare(canvas, right, AXIS_HEIGHT + charts.length * (CHART_HEIGHT + CHART_GAP)),
      plot(),
    );
    painter.axis(recording.about.listed.marks);
    // In a diff, this recording may end before the other.
    const share = Math.min(1, (recording.bounds[1] - plot().span[0]) / (plot().span[1] - plot().span[0]));
    charts.forEach((chart, rank) => {
      const top = AXIS_HEIGHT + rank * (CHART_HEIGHT + CHART_GAP);
      chart.highest = chart.highest.map((_, x, all) => all[Math.floor(x / share)] ?? 0);
      painter.box("well", left, top, width, CHART_HEIGHT);
      painter.columns([[chart.colour, chart.highest]], chart.peak, top, CHART_HEIGHT);
      painter.caption(
        [chart.name],
        chart.peak ? `up to ${quantity(chart.peak, "bytes")}` : "-",
        top + CHART_HEIGHT / 2,
      );
    });
  };
  canvas.addEventListener("pointermove", (event) => {
    const x = Math.floor(event.offsetX - plot().left);
    if (x < 0 || x >= plot().width || charts.length === 0) return hideTooltip();
    const facts = charts.map(({ name, highest, remark }) => [
      name,
      span("", quantity(highest[x], "bytes"), remark && span("dim", `  ${remark}`)),
    ]);
    showTooltip(event, moment(plot().timeAt(event.offsetX), plot().step), Object.entries(Object.fromEntries(facts)));
  });
  return { canvas, draw };
}

/** @param {Session} session */
export function createTimeline(session) {
  // Asking the page each time would lay it out again.
  let pageWidth = document.body.clientWidth;
  const [whole, chosen] = [() => new Plot(session.bounds, pageWidth), () => new Plot(session.span, pageWidth)];
  const [strip, charts, threads] = [
    createStrip(session, whole),
    createCharts(session, chosen),
    createThreads(session, chosen),
  ];
  const [band, legend] = [Object.assign(div("band"), { hidden: true }), div("status")];
  const toggle = button("quiet", () => session.update({ hidesThreads: !session.state.hidesThreads }, true));
  const element = make(
    "section",
    { className: "timeline", ariaLabel: "Timeline", hidden: !session.recordings.every(({ hasTimes }) => hasTimes) },
    strip.canvas,
    charts.canvas,
    threads.element,
    div("timeline-foot", toggle, legend, span("dim hint", "Drag to choose a range")),
    band,
  );
  chooseByDragging(session, strip.canvas, band, whole);
  chooseByDragging(session, charts.canvas, band, chosen);
  chooseByDragging(session, threads.canvas, band, chosen, threads.click);
  for (const { canvas } of [strip, charts]) canvas.addEventListener("pointerleave", hideTooltip);
  let drawnKey = "";

  const render = () => {
    const [{ showsBefore, hidesThreads, event }, { recording, query }] = [session.state, session.shown];
    const key = JSON.stringify([query.filter, showsBefore, hidesThreads, event, isDark(), pageWidth]);
    if (element.hidden || key === drawnKey) return;
    drawnKey = key;
    strip.draw();
    charts.draw();
    threads.render();
    fill(toggle, `${hidesThreads ? "▸ Show" : "▾ Hide"} threads`);
    const entries = recording.once("legend", () => div("legend", ...legendOf(recording)));
    if (entries !== legend.firstChild) fill(legend, entries);
  };
  onResize(element, () => {
    pageWidth = element.clientWidth;
    render();
  });
  return { element, render };
}
