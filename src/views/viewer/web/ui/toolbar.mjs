// The title, and the controls that bear on every view.

import { familyOf, hasWrappers } from "../query/query.mjs";
import { taskCounts } from "../query/processes.mjs";
import { button, div, fill, make, refill, span } from "./dom.mjs";
import { segmented } from "./parts.mjs";
import { count, counted, duration, moment, printable } from "./text.mjs";
import { isDark } from "./theme.mjs";
/** @import { Recording } from "../query/recording.mjs" */
/** @import { Session } from "./session.mjs" */
/** @import { State } from "./state.mjs" */

const FAMILIES = {
  samples: "Sampled",
  waits: "Wall time and waits",
  spans: "Spans",
  goroutines: "Goroutines",
  syscalls: "System calls",
  heap: "Heap",
  resident: "Resident memory",
  calls: "Calls",
};

/** @param {Recording} recording */
function titleOf({ about: { runs, processes, name } }) {
  const roots = processes.filter(({ placeholder, parent }) => !placeholder && parent === null);
  return (runs.length === 1 && (runs[0].command || (roots.length === 1 && roots[0].command))) || name;
}

/** Its value is encoded, so that no attribute holds a name's controls. @param {string} name @param {string} text */
function option(name, text) {
  return make("option", { value: encodeURIComponent(name) }, text);
}

/** @param {Session} session */
function metricSelect(session) {
  const groups = Object.entries(FAMILIES).map(([family, label]) => {
    const measures = session.measures.filter((measure) => familyOf(measure) === family);
    return measures.length > 0 && make("optgroup", { label }, ...measures.map(({ name }) => option(name, name)));
  });
  const onchange = () => session.update({ metric: decodeURIComponent(select.value) });
  const select = make("select", { id: "metric", onchange }, ...groups);
  return select;
}

/** @param {Session} session */
function programSelect(session) {
  const processes = session.recordings.flatMap(({ about }) =>
    about.processes.filter(({ placeholder }) => !placeholder),
  );
  const threads = session.recordings.flatMap((recording) =>
    recording.about.threads.filter(({ name }, id) => name !== recording.processOf(id).name),
  );
  /** @param {string} label @param {string[]} names */
  const group = (label, names) => {
    /** @type {Map<string, number>} */
    const counts = new Map();
    names
      .filter(Boolean)
      .sort()
      .forEach((name) => counts.set(name, (counts.get(name) ?? 0) + 1));
    const options = [...counts].map(([name, times]) => option(name, times > 1 ? `${name} (${count(times)})` : name));
    return options.length > 0 && make("optgroup", { label }, ...options);
  };
  const onchange = () =>
    session.update({ pids: [], tids: [], comms: select.value ? [decodeURIComponent(select.value)] : [] });
  const select = make(
    "select",
    { id: "program", onchange },
    make("option", { value: "" }, "all"),
    group(
      "Programs",
      processes.map(({ program }) => program),
    ),
    group(
      "Threads",
      threads.map(({ name }) => name),
    ),
  );
  return select;
}

/** One for each filter that is on. A click takes it off. @param {Session} session */
function chips(session) {
  const { time, pids, tids, comms, focus, ignore } = session.state;
  const step = time ? (time[1] - time[0]) / 100 : 1;
  /** @param {number[]} ids */
  const list = (ids) => (ids.length > 3 ? `${ids[0]} and ${count(ids.length - 1)} more` : ids.join(", "));
  /** @type {[string, string, Partial<State>][]} */
  const filters = [
    ["time", time?.map((end) => moment(end, step)).join(" – ") ?? "", { time: null }],
    ["pid", list(pids), { pids: [] }],
    ["tid", list(tids), { tids: [] }],
    ["name", comms.join(", "), { comms: [] }],
    ["focus", focus, { focus: "" }],
    ["ignore", ignore, { ignore: "" }],
  ];
  return filters.map(
    ([name, value, off]) =>
      value && button("chip", () => session.update(off), span("dim", name), span("chip-value", value), "✕"),
  );
}

/** @param {Session} session @param {() => void} showHelp */
export function createToolbar(session, showHelp) {
  const [title, corner, filters] = [div("title"), div("corner"), div("chips")];
  const [metric, program] = [metricSelect(session), programSelect(session)];
  const search = make("input", {
    type: "search",
    placeholder: "Search functions (regex)",
    ariaLabel: "Search",
    spellcheck: false,
  });
  /** @param {"focus" | "ignore"} field */
  const filterBy = (field) => session.matcher(search.value) && session.update({ [field]: search.value, search: "" });
  search.addEventListener("input", () => session.update({ search: search.value }, true));
  search.addEventListener(
    "keydown",
    ({ key, shiftKey }) => key === "Enter" && session.hasStacks && filterBy(shiftKey ? "ignore" : "focus"),
  );
  const searchActions = div(
    "segmented",
    button("", () => filterBy("focus"), "Focus"),
    button("", () => filterBy("ignore"), "Ignore"),
  );
  const kernel = make("input", {
    type: "checkbox",
    role: "switch",
    onchange: () => session.update({ noKernel: !kernel.checked }),
  });
  const wrappers = make("input", {
    type: "checkbox",
    role: "switch",
    onchange: () => session.update({ keepWrappers: wrappers.checked }),
  });
  const wrappersLabel = make(
    "label",
    { title: "Leave costs with wrappers such as operator new and Go's runtime" },
    wrappers,
    "Wrappers",
  );
  const element = make(
    "header",
    "",
    div("bar", span("logo", "wallprof"), title, corner),
    div(
      "bar controls",
      make("label", "", span("dim", "Metric"), metric),
      make("label", "", span("dim", "Process"), program),
      search,
      searchActions,
      make("label", "", kernel, "Kernel"),
      wrappersLabel,
      filters,
    ),
  );

  const render = () => {
    const {
      state,
      shown: { recording, query, measure },
    } = session;
    const { runs } = recording.about;
    const tasks = taskCounts(query);
    const facts = [
      runs.length === 1 ? runs[0].exit : counted(runs.length, "recording"),
      query.duration() > 0 && duration(query.duration()),
      tasks.processes > 0 && `${counted(tasks.processes, "process")}, ${counted(tasks.threads, "thread")}`,
      [...new Set(runs.map((run) => run.source))].join(", "),
    ];
    fill(
      title,
      make("h1", { title: titleOf(recording) }, titleOf(recording)),
      span("dim", facts.filter(Boolean).join("  ·  ")),
    );
    document.title = `${printable(titleOf(recording))} – wallprof`;
    const [before, after] = session.recordings.map(({ about }) => about.name);
    refill(
      corner,
      session.isDiff &&
        segmented(
          [
            [true, `A: ${before}`],
            [false, `B: ${after}`],
          ],
          state.showsBefore,
          (showsBefore) => session.update({ showsBefore }),
        ),
      button("quiet", () => session.update({ theme: isDark() ? "light" : "dark" }, true), isDark() ? "Light" : "Dark"),
      button("quiet", showHelp, "Keys"),
    );
    metric.value = encodeURIComponent(state.metric);
    program.value = state.comms.length === 1 ? encodeURIComponent(state.comms[0]) : "";
    if (state.pids.length + state.tids.length > 0) program.selectedIndex = -1;
    if (search.value !== state.search) search.value = state.search;
    search.ariaInvalid = String(state.search !== "" && !session.matcher(state.search));
    searchActions.hidden = !session.matcher(state.search) || !session.hasStacks;
    kernel.disabled = !session.hasStacks;
    [kernel.checked, wrappers.checked] = [!state.noKernel, state.keepWrappers];
    wrappersLabel.hidden = !hasWrappers(measure);
    fill(filters, ...chips(session));
  };
  return { element, render, search };
}
