// The cost of each line of a source file, beside its text where the page has that.

import { exact } from "../query/amounts.mjs";
import { hasTotals, table } from "../query/table.mjs";
import { div, fill, make, span, styled } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { amountColumns, meter } from "../ui/parts.mjs";
import { baseName, share } from "../ui/text.mjs";
/** @import { Amount } from "../query/amounts.mjs" */
/** @import { Row } from "../query/table.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

/** @typedef {{number: number, text: string, row: Row | undefined}} SourceLine */

const LONGEST_LINE = 400;
/** Comments and strings within one line, which most languages write alike. */
const TOKENS = /("(?:\\.|[^"\\])*"|\/\/.*|\/\*.*?(?:\*\/|$)|^\s*\*(?:\s.*|\/|$))/;

/** @param {string} text */
function highlighted(text) {
  const parts = text.slice(0, LONGEST_LINE).replaceAll("\t", "    ").split(TOKENS);
  return span(
    "code",
    ...parts.map((part, index) => (index % 2 ? span(part.startsWith('"') ? "string" : "dim", part) : part)),
  );
}

/** @param {Session} session @returns {View} */
export function createSource(session) {
  /** @type {Grid<Row>} */
  const files = new Grid({ name: "Files", onSelect: ({ label }) => session.update({ file: label.name }, true) });
  /** @type {Grid<SourceLine>} */
  const lines = new Grid({
    name: "Lines",
    rowHeight: 20,
    classOf: ({ row }) => `source-line ${row ? "costly" : ""}`,
    onOpen: ({ row }) => row && session.update({ tab: "functions", by: "function", function: row.label.function }),
  });
  const [bar, notes] = [div("bar"), div("notes")];
  let [revealed, line] = ["", 0];

  const render = () => {
    const {
      state,
      shown: { query, recording, measure },
    } = session;
    const { about } = recording;
    const whole = query.weights(measure).total.weight;
    const withLines = table(query, measure, "file").filter(({ label }) => label.file);
    const ofFunction = table(query, measure, "line").filter(
      ({ label }) => label.file && label.function === state.function,
    );
    const wanted = state.file || about.files[ofFunction[0]?.label.file ?? 0];
    const file =
      withLines.find(({ label }) => label.name === wanted) ??
      withLines.find(({ label }) => about.sources?.[label.name]) ??
      withLines.at(0);
    const path = file?.label.name ?? "";
    const source = about.sources && Object.hasOwn(about.sources, path) ? about.sources[path] : null;
    /** @param {Row} row */
    const fileName = ({ label: { name } }) =>
      make("span", { className: about.sources?.[name] || !about.sources ? "" : "dim", title: name }, baseName(name));
    /** @param {string} title @param {"own" | "total"} field @returns {Column<Row>} */
    const shares = (title, field) => ({
      title,
      width: 80,
      cell: ({ [field]: part }) => part.weight > 0 && meter(part.weight / whole, share(part, whole)),
    });
    files.show(
      [
        shares("Self", "own"),
        ...(hasTotals(recording, "file") ? [shares("Total", "total")] : []),
        { title: "File", width: "minmax(0, 1fr)", cell: fileName },
      ],
      withLines,
      (row) => row === file,
      "No files.",
    );

    const costs = file ? table(query, measure, "sourceLine").filter(({ label }) => label.file === file.label.file) : [];
    const byNumber = new Map(costs.map((row) => [row.label.line ?? 0, row]));
    const texts = source?.text.replace(/\n$/, "").split(/\r?\n/) ?? [];
    const numbers = [...new Set([...texts.map((_, index) => index + 1), ...byNumber.keys()])].sort((a, b) => a - b);
    const place = `${state.showsBefore} ${path} ${state.function} ${measure.name}`;
    if (place !== revealed)
      line = (ofFunction.find(({ label }) => label.file === file?.label.file) ?? costs.at(0))?.label.line ?? 0;
    else line = lines.rows[lines.selected]?.number ?? line;
    /** @param {string} title @param {(row: Row) => Amount | null} pick @returns {Column<SourceLine>[]} */
    const costColumns = (title, pick) =>
      amountColumns(
        title,
        (/** @type {SourceLine} */ { row }) => (row ? pick(row) : exact(0)),
        whole,
        measure.unit,
      ).map((column) => ({
        ...column,
        cell: (each) => each.row && pick(each.row)?.weight !== 0 && column.cell(each),
      }));
    lines.show(
      [
        ...costColumns("Self", ({ own }) => own),
        ...costColumns("Total", ({ total }) => (hasTotals(recording, "sourceLine") ? total : null)),
        { title: "Line", width: 64, cell: ({ number }) => span("dim", String(number)) },
        {
          title: source ? "" : "Function",
          width: "minmax(200px, 1fr)",
          cell: ({ text, row }) => (source ? highlighted(text) : span("name", row?.label.function)),
        },
      ],
      numbers.map((number) => ({ number, text: texts[number - 1] ?? "", row: byNumber.get(number) })),
      ({ number }) => number === line,
      "No source lines are known. Build with -g, or name debug files with --symbols DIR.",
    );

    fill(bar, span("status name", path));
    const problems = [
      file &&
        state.function &&
        !state.file &&
        ofFunction.length === 0 &&
        `no source lines are known for ${state.function}`,
      file && !about.sources && "this page was exported without source text; --with-source adds it",
      file && about.sources && !source && "this file was not found; name a folder that has it with --source-dir DIR",
      source?.newer && "this file is newer than the recording, so its lines may have moved",
    ];
    fill(notes, ...problems.map((problem) => problem && div("note", problem)));
    if (place !== revealed) {
      files.reveal(files.selected, true);
      lines.reveal(lines.selected, true);
    }
    revealed = place;
  };
  const list = styled(div("side first", files.element), { width: "340px" });
  return {
    element: div("split", list, div("view", bar, notes, lines.element)),
    render,
    focus: () => lines.element.focus(),
  };
}
