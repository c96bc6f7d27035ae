// The cost of each line of a source file, beside its text where the page has that.

import { exact } from "../query/amounts.mjs";
import { hasKey } from "../query/labels.mjs";
import { hasTotals, table } from "../query/table.mjs";
import { div, fill, make, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { amountColumns, meter, notes, toFunction, whyEmpty } from "../ui/parts.mjs";
import { baseName, share } from "../ui/text.mjs";
/** @import { Amount } from "../query/amounts.mjs" */
/** @import { Row } from "../query/table.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

/** @typedef {{number: number, text: string, row: Row | undefined}} SourceLine */

const ADVICE = "Build with -g, or name debug files with --symbols DIR.";
/** A minified script can be one line of megabytes. */
const LONGEST_LINE = 2000;
/** Comments and strings within one line, which most languages write alike. */
const TOKENS = /("(?:\\.|[^"\\])*"|\/\/.*|\/\*.*?(?:\*\/|$)|^\s*\*(?:\s.*|\/|$))/;
const PYTHON_TOKENS = /("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*)/;

/** @param {string} line */
function expanded(line) {
  return (line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE)}…` : line).replaceAll("\t", "    ");
}

/** @param {string} text @param {string} path */
function highlighted(text, path) {
  const parts = text.split(path.endsWith(".py") ? PYTHON_TOKENS : TOKENS);
  return span(
    "code",
    ...parts.map((part, index) => (index % 2 ? span(/^["']/.test(part) ? "string" : "dim", part) : part)),
  );
}

/**
 * The file and the line to show: those that were chosen, or the costliest of the chosen function, or of all.
 * @param {Session} session @param {Row[]} files
 */
function chosenPlace({ state, shown: { query, recording, measure } }, files) {
  const { about } = recording;
  if (state.file) return { path: state.file, line: Number(state.line), problem: "" };
  if (!state.function) {
    const first = files.find(({ label }) => about.sources?.[label.name]) ?? files.at(0);
    return { path: first?.label.name ?? "", line: 0, problem: "" };
  }
  const rows = table(query, measure, "line").filter(({ label }) => hasKey(label, state.function));
  const { file = 0, line = 0 } = rows.find(({ label }) => label.file)?.label ?? {};
  const problem = rows.length
    ? `No source lines are known for ${state.function}. ${ADVICE}`
    : `${state.function} has no ${measure.name} here.`;
  return { path: about.files[file], line, problem };
}

/** @param {Session} session @returns {Column<Row>[]} */
function fileColumns({ shown: { query, recording, measure } }) {
  const [{ sources }, whole] = [recording.about, query.weights(measure).total.weight];
  /** @param {string} title @param {"own" | "total"} field @returns {Column<Row>} */
  const shares = (title, field) => ({
    title,
    width: 76,
    cell: ({ [field]: part }) => part.weight > 0 && meter(part.weight / whole, share(part, whole)),
  });
  /** @param {Row} row */
  const fileName = ({ label: { name } }) =>
    make("span", { className: sources?.[name] || !sources ? "" : "dim", title: name }, baseName(name));
  return [
    shares("Self", "own"),
    ...(hasTotals(recording, "file") ? [shares("Total", "total")] : []),
    { title: "File", width: "minmax(0, 1fr)", cell: fileName },
  ];
}

/** @param {Session} session @param {string} path @param {string[] | null} texts @returns {Column<SourceLine>[]} */
function lineColumns({ shown: { query, recording, measure } }, path, texts) {
  const whole = query.weights(measure).total.weight;
  /**
   * @param {string} title @param {(row: Row) => Amount | null} pick @param {number} leaves
   * @returns {Column<SourceLine>[]}
   */
  const costs = (title, pick, leaves) =>
    amountColumns(
      title,
      (/** @type {SourceLine} */ { row }) => (row ? pick(row) : exact(0)),
      whole,
      measure.unit,
      leaves,
    ).map((column) => ({
      ...column,
      cell: (each) => each.row && pick(each.row)?.weight !== 0 && column.cell(each),
    }));
  const longest = texts?.reduce((most, text) => Math.max(most, text.length), 0) ?? 0;
  return [
    ...costs("Self", ({ own }) => own, 1),
    ...costs("Total", ({ total }) => (hasTotals(recording, "sourceLine") ? total : null), 2),
    { title: "Line", width: 60, cell: ({ number }) => span("dim", String(number)) },
    {
      title: texts ? "" : "Function",
      // Shares give way to 60 characters, and the table scrolls sideways for more.
      width: texts ? `minmax(max(${8 * Math.min(longest, 60)}px, ${8 * longest + 16}px), 1fr)` : "minmax(200px, 1fr)",
      cell: ({ text, row }) => (texts ? highlighted(text, path) : span("name", row?.label.function)),
    },
  ];
}

/** @param {Session} session @returns {View} */
export function createSource(session) {
  /** @type {Grid<Row>} */
  const files = new Grid({
    name: "Source files",
    onSelect: ({ label }) => session.update({ function: "", file: label.name }, true),
  });
  /** @type {Grid<SourceLine>} */
  const lines = new Grid({
    name: "Lines",
    rowHeight: 20,
    classOf: ({ row }) => `source-line ${row ? "costly" : ""}`,
    onOpen: ({ row }) => row && session.update(toFunction(row.label)),
  });
  const [bar, remarks] = [div("bar"), div("notes")];
  let [revealed, selected] = ["", 0];

  const render = () => {
    const [{ state }, { query, recording, measure }] = [session, session.shown];
    const { sources } = recording.about;
    const withLines = table(query, measure, "file").filter(({ label }) => label.file);
    const { path, line, problem } = chosenPlace(session, withLines);
    const file = withLines.find(({ label }) => label.name === path);
    const source = sources && Object.hasOwn(sources, path) ? sources[path] : null;
    const costs = file ? table(query, measure, "sourceLine").filter(({ label }) => label.file === file.label.file) : [];
    const byNumber = new Map(costs.map((row) => [row.label.line ?? 0, row]));
    const texts = source?.text.replace(/\n$/, "").split(/\r?\n/).map(expanded) ?? null;
    const numbers = [...new Set([...(texts ?? []).map((_, index) => index + 1), ...byNumber.keys()])].sort(
      (a, b) => a - b,
    );
    const place = `${state.showsBefore} ${path} ${state.function} ${state.line} ${measure.name}`;
    selected =
      place === revealed ? (lines.rows[lines.selected]?.number ?? selected) : line || (costs.at(0)?.label.line ?? 0);

    fill(bar, span("status name", path));
    const problems = [
      !file && `this file has no ${measure.name} here`,
      !sources && "this page was exported without source text; --with-source adds it",
      sources && !source && "this file was not found; name a folder that has it with --source-dir DIR",
      source?.newer && "this file is newer than the recording, so its lines may have moved",
    ];
    fill(remarks, ...notes(path ? problems : []));
    files.show(
      fileColumns(session),
      withLines.filter(({ label }) => session.search.matches?.(label.name) ?? true),
      (row) => row === file,
      whyEmpty(session, "No files."),
    );
    lines.show(
      lineColumns(session, path, texts),
      numbers.map((number) => ({ number, text: texts?.[number - 1] ?? "", row: byNumber.get(number) })),
      ({ number }) => number === selected,
      path ? "" : problem || `No source lines are known. ${ADVICE}`,
    );
    if (place !== revealed) [files, lines].forEach((grid) => grid.reveal(grid.selected, true));
    revealed = place;
  };
  return {
    element: div("split", div("side first", files.element), div("view", bar, remarks, lines.element)),
    render,
    focus: () => lines.element.focus(),
  };
}
