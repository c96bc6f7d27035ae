// The overview's cards on code: functions, modules, goroutine waits and system calls.

import { isRough } from "../../query/amounts.mjs";
import { hotFunctions, topSites } from "../../query/highlights.mjs";
import { familyOf } from "../../query/query.mjs";
import { ownTable, table } from "../../query/table.mjs";
import { div, link, span } from "../../ui/dom.mjs";
import { chain } from "../../ui/parts.mjs";
import { count, counted, duration, percentage, quantity, share } from "../../ui/text.mjs";
import { codeColour } from "../../ui/theme.mjs";
import { breakdown, card, item } from "../card.mjs";
/** @import { Measure } from "../../query/types.mjs" */
/** @import { Session } from "../../ui/session.mjs" */

const ITEMS = 6;
/** @type {Record<string, string>} */
const LAYER_COLOURS = { user: "user", kernel: "kernel", modules: "modules", interrupts: "lock", idle: "child" };

/** The chosen metric, unless other cards are about it. @param {Session} session */
function sampledMeasure({ shown: { recording, measure } }) {
  return ["samples", "calls"].includes(familyOf(measure)) ? measure : recording.builtIn("cpu");
}

/** @param {Session} session @param {Measure} measure @param {ReturnType<typeof hotFunctions>[number]} hot */
function callChain(session, measure, { label: { id = 0 }, own, callers }) {
  const name = chain(session, [id], measure.name);
  const remark = session.shown.recording.about.decisions.remarks.find(([about]) => about === id)?.[1];
  if (remark) return span("", name, span("dim", `  ${remark}`));
  const [outer, part] = [callers.map((caller) => caller.id), callers.at(-1)?.weight ?? own.weight];
  const note = part < 0.95 * own.weight && ` (${percentage(part, own.weight)} of it)`;
  return span("", name, outer.length > 0 && span("dim", " ‹ ", chain(session, outer, measure.name), note));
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
      codeColour(hot.label),
      callChain(session, measure, hot),
    ),
  );
  const { strippedModules } = query.recording.about.decisions;
  const unnamed = strippedModules.find((module) =>
    functions.some(({ label }) => label.name.startsWith(`${module}+0x`)),
  );
  const samples = total.estimated ? `, ${counted(total.samples, "sample")}` : "";
  const note = `${measure.name} ${quantity(total.weight, measure.unit)}${samples}`;
  return card(
    "Top functions",
    note,
    ["All", () => session.update({ tab: "functions", by: "function", metric: measure.name })],
    ...items,
    unnamed && div("footnote", `${unnamed} lacks symbols; --symbols DIR or DEBUGINFOD_URLS can supply them`),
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
      item(own.weight / whole, share(own, whole), codeColour(label), span("name", label.name || "[unknown]")),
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
  if (whole === 0) return null;
  const items = table(query, calls, "syscall")
    .slice(0, ITEMS)
    .map(({ label: { name }, own }) => {
      const [{ site }] = topSites(query, calls, recording.about.listed.syscalls.indexOf(name));
      const failures = table(query, errors, "syscall").find(({ label }) => label.name === name)?.own.weight;
      return item(
        own.weight / whole,
        count(own.weight),
        "kernel",
        span(
          "",
          link("name", () => session.update({ tab: "syscalls", call: name, search: "" }), name),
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
