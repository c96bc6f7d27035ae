// The overview's cards on code: functions, modules, goroutine waits, system calls, the heap and resident memory.

import { isRough } from "../query/amounts.mjs";
import { heapHistory } from "../query/heap.mjs";
import { hotFunctions, sitesOfCall } from "../query/highlights.mjs";
import { familyOf } from "../query/query.mjs";
import { ownTable, table } from "../query/table.mjs";
import { div, link, make, span } from "../ui/dom.mjs";
import { chain } from "../ui/parts.mjs";
import { count, counted, duration, percentage, quantity, share } from "../ui/text.mjs";
import { breakdown, card, item } from "./card.mjs";
/** @import { Measure } from "../query/types.mjs" */
/** @import { Session } from "../ui/session.mjs" */

const ITEMS = 6;
const RUNS_PROBES = /^(trace_syscall_|syscall_trace_enter|bpf_trace_run)/;
/** @type {Record<string, string>} */
const LAYER_COLOURS = { user: "user", kernel: "kernel", modules: "modules", interrupts: "lock", idle: "child" };

/** The chosen metric, unless other cards are about it. @param {Session} session */
function sampledMeasure({ shown: { recording, measure } }) {
  return ["samples", "calls"].includes(familyOf(measure)) ? measure : recording.builtIn("cpu");
}

/** @param {Session} session @param {Measure} measure @param {ReturnType<typeof hotFunctions>[number]} hot */
function callChain(session, measure, { label, own, callers }) {
  if (label.kind === "kernel" && RUNS_PROBES.test(label.name) && session.shown.recording.builtIn("syscalls")) {
    return span("kernel", chain(session, [label.name], measure.name), span("dim", "  the cost of --syscalls"));
  }
  const part = callers.at(-1)?.weight ?? own.weight;
  const note = part < 0.95 * own.weight && ` (${percentage(part, own.weight)} of it)`;
  const outer =
    callers.length > 0 &&
    span(
      "dim",
      " ‹ ",
      chain(
        session,
        callers.map(({ name }) => name),
        measure.name,
      ),
      note,
    );
  return span("", span(label.kind ?? "", chain(session, [label.name], measure.name)), outer);
}

/** @param {Session} session */
export function functionsCard(session) {
  const [{ query }, measure] = [session.shown, sampledMeasure(session)];
  const total = measure && query.weights(measure).total;
  if (!measure || !total?.weight) return null;
  const functions = hotFunctions(query, measure, ITEMS);
  const items = functions.map((hot) =>
    item(
      hot.own.weight / total.weight,
      share(hot.own, total.weight),
      hot.label.kind === "marker" ? "unknown" : (hot.label.kind ?? "user"),
      callChain(session, measure, hot),
    ),
  );
  const unnamed = functions.find(
    ({ label }) => label.kind === "user" && label.name.startsWith(`${label.module}+0x`),
  )?.label;
  const samples = total.estimated ? `, ${counted(total.samples, "sample")}` : "";
  const note = `${measure.name} ${quantity(total.weight, measure.unit)}${samples}`;
  return card(
    "Top functions",
    note,
    ["All", () => session.update({ tab: "functions", by: "function", metric: measure.name })],
    ...items,
    unnamed && div("footnote", `${unnamed.module} lacks symbols; --symbols DIR or DEBUGINFOD_URLS can supply them`),
  );
}

/** @param {Session} session */
export function modulesCard(session) {
  const [{ query }, measure] = [session.shown, sampledMeasure(session)];
  const whole = measure && query.weights(measure).total.weight;
  if (!measure || !whole) return null;
  const layers = ownTable(query, measure, "layer").map(({ label: { name }, own }) => ({
    name,
    weight: own.weight,
    isRough: isRough(own),
    colour: LAYER_COLOURS[name] ?? "unknown",
  }));
  const modules = ownTable(query, measure, "module")
    .slice(0, ITEMS - 1)
    .map(({ label, own }) =>
      item(
        own.weight / whole,
        share(own, whole),
        label.kind === "marker" ? "unknown" : (label.kind ?? "unknown"),
        span("name", label.name || "[unknown]"),
      ),
    );
  // Without kernel frames, every stack would look like user time.
  return card(
    "User, kernel and modules",
    measure.name,
    ["All", () => session.update({ tab: "functions", by: "module", metric: measure.name })],
    !query.filter.noKernel && breakdown(layers, measure.unit),
    ...modules,
  );
}

/** @param {Session} session */
export function syscallsCard(session) {
  const { query, recording } = session.shown;
  const [calls, errors, time] = ["syscalls", "syscall-errors", "syscall-time"].map((name) => recording.builtIn(name));
  if (!calls || !errors || !time) return null;
  const [whole, failed, spent] = [calls, errors, time].map((measure) => query.weights(measure).total.weight);
  const items = table(query, calls, "syscall")
    .slice(0, ITEMS)
    .map(({ label: { name }, own }) => {
      const [{ site }] = sitesOfCall(query, calls, recording.about.listed.syscalls.indexOf(name));
      const failures = table(query, errors, "syscall").find(({ label }) => label.name === name)?.own.weight;
      return item(
        own.weight / whole,
        count(own.weight),
        "kernel",
        span(
          "",
          link("name", () => session.update({ tab: "syscalls", call: name }), name),
          failures ? span("bad", `  ${count(failures)} failed`) : null,
          site.length > 0 && span("dim", "  at ", chain(session, site, calls.name)),
        ),
      );
    });
  const note = `${counted(whole, "call")}, ${count(failed)} failed, ${duration(spent)} in all`;
  return card("System calls", note, ["All", () => session.update({ tab: "syscalls" })], ...items);
}

/** @param {Session} session */
export function goroutinesCard(session) {
  const { query, recording } = session.shown;
  const measure = recording.builtIn("goroutine-wait");
  const whole = measure ? query.weights(measure).total.weight : 0;
  if (!measure || whole === 0) return null;
  const items = table(query, measure, "reason")
    .slice(0, ITEMS)
    .map(({ label, own }) =>
      item(own.weight / whole, quantity(own.weight, measure.unit), "lock", span("", label.name)),
    );
  return card(
    "Goroutine waits",
    `${quantity(whole, measure.unit)} in all`,
    ["Flame graph", () => session.update({ tab: "flame", metric: measure.name })],
    ...items,
  );
}

/** @param {Session} session */
export function heapCard(session) {
  const { query, recording } = session.shown;
  if (!recording.builtIn("alloc-bytes")) return null;
  /** @param {string} name */
  const measureOf = (name) => /** @type {Measure} */ (recording.builtIn(name));
  /** @param {string} name */
  const totalOf = (name) => query.weights(measureOf(name)).total.weight;
  const knowsFrees = recording.builtIn("leaked-bytes");
  const figures = [
    ["allocated", quantity(totalOf("alloc-bytes"), "bytes")],
    ["highest", knowsFrees ? quantity(heapHistory(query, 1).peak, "bytes") : "-"],
    [query.filter.time ? "grown by" : "leaked", knowsFrees ? quantity(totalOf("leaked-bytes"), "bytes") : "-"],
    ["temporary", knowsFrees ? percentage(totalOf("temporary"), totalOf("alloc-count")) : "-"],
  ];
  const kinds = [
    ["alloc-bytes", "allocated"],
    ["peak-bytes", "held at the peak"],
    ["leaked-bytes", "not freed"],
  ].filter(([name]) => recording.builtIn(name));
  const items = kinds.flatMap(([name, verb]) =>
    hotFunctions(query, measureOf(name), 1).map((hot) =>
      item(
        hot.own.weight / totalOf(name),
        quantity(hot.own.weight, "bytes"),
        "heap",
        span("", `${verb} by `, callChain(session, measureOf(name), hot)),
      ),
    ),
  );
  return card(
    "Heap",
    counted(totalOf("alloc-count"), "allocation"),
    ["Flame graph", () => session.update({ tab: "flame", metric: "alloc-bytes" })],
    div("tiles", ...figures.map(([name, figure]) => div("", make("strong", "", figure), span("dim", name)))),
    ...items,
  );
}

/** @param {Session} session */
export function residentCard(session) {
  const { query, recording } = session.shown;
  const [peak, end] = ["peak-resident-bytes", "resident-bytes"].map((name) => recording.builtIn(name));
  if (!peak || !end) return null;
  const [atPeak, atEnd] = [peak, end].map((measure) => query.weights(measure).total.weight);
  return card(
    "Resident memory",
    `${quantity(atPeak, "bytes")} at each process's peak, ${quantity(atEnd, "bytes")} at the end`,
    ["Flame graph", () => session.update({ tab: "flame", metric: peak.name })],
    ...hotFunctions(query, peak, 4).map((hot) =>
      item(hot.own.weight / atPeak, quantity(hot.own.weight, "bytes"), "heap", callChain(session, peak, hot)),
    ),
  );
}
