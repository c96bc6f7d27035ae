// The table of files and sockets, beside the calls on the chosen one.

import { fileTable, usesOfFile } from "../query/files.mjs";
import { eventAt } from "../query/moments.mjs";
import { longestWait } from "../query/waits.mjs";
import { button, div, make, span } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { chain, chosenRow, countColumn, leftOut, meter, whyEmpty } from "../ui/parts.mjs";
import { count, duration, quantity } from "../ui/text.mjs";
import { item } from "./card.mjs";
import { createSplit, heading, toEvent } from "./details.mjs";
/** @import { FileRow } from "../query/files.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */

const USES = 12;

/** A long path loses its start, since the file's name says most. @param {FileRow} file */
function pathOf({ name }) {
  return make("span", { className: "name path", title: name }, make("bdi", "", name));
}

/** @param {Session} session @param {FileRow[]} all @returns {Column<FileRow>[]} */
function columnsOf({ shown: { recording } }, all) {
  /** @param {string} title @param {"time" | "blocked"} field @param {number} leaves @returns {Column<FileRow>} */
  const time = (title, field, leaves) => {
    const whole = all.reduce((sum, file) => sum + file[field], 0);
    /** @param {FileRow} file */
    const cell = (file) => (file[field] ? meter(file[field] / whole, duration(file[field])) : span("dim", "0"));
    return { title, width: 96, leaves, order: (file) => file[field], cell };
  };
  /** @param {string} title @param {"read" | "written"} field @returns {Column<FileRow>} */
  const bytes = (title, field) => ({
    title,
    width: 84,
    order: (file) => file[field],
    cell: (file) => (file.lacksBytes ? "-" : span(file[field] ? "" : "dim", quantity(file[field], "bytes"))),
  });
  /** @type {Column<FileRow>} */
  const name = { title: "File", width: "minmax(240px, 1fr)", order: (file) => file.name, cell: pathOf };
  if (!recording.builtIn("syscalls")) return [time("Blocked", "blocked", 0), name];
  return [
    time("Time", "time", 0),
    ...(recording.builtIn("wait") ? [time("Blocked", "blocked", 1)] : []),
    countColumn("Calls", all, ({ calls }) => calls),
    {
      title: "Failed",
      width: 72,
      leaves: 2,
      order: ({ errors }) => errors,
      cell: ({ errors }) => span(errors ? "bad" : "dim", count(errors)),
    },
    bytes("Read", "read"),
    bytes("Written", "written"),
    name,
  ];
}

/** @param {Session} session @param {FileRow} file */
function detailsOf(session, { id, name, time: whole }) {
  const uses = usesOfFile(session.shown.query, id);
  return [
    div("stack footnote", name),
    uses.length > 0 && heading("Calls", "by time"),
    ...uses.slice(0, USES).map(({ program, call, site, time, calls }) => {
      const what = span("", `${count(calls)} × `, span("name", call), span("dim", `  ${program}`));
      return item(
        time / whole,
        duration(time),
        "accent",
        what,
        site.length > 0 && span("dim", chain(session, site, "syscall-time", program)),
      );
    }),
    uses.length > USES && div("dim", `and ${count(uses.length - USES)} more`),
  ];
}

/** @param {Session} session @returns {View} */
export function createFiles(session) {
  /** @param {FileRow} file */
  const openLongest = ({ id }) => {
    const { query, recording } = session.shown;
    const row = longestWait(query, (site) => recording.tables.waitsSites.file[site] === id);
    if (row !== null) session.update(toEvent(session, eventAt(recording, "waits", row)));
  };
  /** @type {Grid<FileRow>} */
  const grid = new Grid({
    name: "Files",
    session,
    onSelect: ({ name }) => session.update({ path: name }, true),
    onOpen: openLongest,
  });
  const split = createSplit(grid.element, "narrow");

  const render = () => {
    const [{ state }, { matches }, { query, recording }] = [session, session.search, session.shown];
    const all = fileTable(query);
    const rows = all.filter(({ name }) => !matches || matches(name));
    const chosen = chosenRow(state.path, all, rows, ({ name }) => name === state.path);
    split.note([
      ...recording.about.decisions.fileCaveats,
      all.some(({ lacksBytes }) => lacksBytes) &&
        "some calls' bytes were not recorded; those under [unknown] are missing from other rows",
    ]);
    if (!chosen) split.show([], [state.path && leftOut(state.path)]);
    else
      split.show(
        [chosen.blocked > 0 && button("", () => openLongest(chosen), "Longest wait")],
        detailsOf(session, chosen),
      );
    grid.show(
      columnsOf(session, all),
      rows,
      (row) => row === chosen,
      whyEmpty(session, "No use of a file passes the filters."),
    );
    grid.revealChoice(state.path);
  };
  return { ...split, render };
}
