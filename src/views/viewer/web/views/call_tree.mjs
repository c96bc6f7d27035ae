// The call tree, top-down or inverted.

import { button, div, refill, span } from "../ui/dom.mjs";
import { amountColumns, figureWidth, functionActions, whyEmpty } from "../ui/parts.mjs";
import { difference, quantity } from "../ui/text.mjs";
import { changeInk } from "./diff.mjs";
import { Outline } from "./outline.mjs";
import { keysTo, matchedShare, shownTree, treeSwitches } from "./trees.mjs";
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */
/** @import { Line } from "./outline.mjs" */

/** @param {Session} session @returns {Column<Line>[]} */
function figureColumns(session) {
  const [{ root, changeOf }, { unit }, { inverted }] = [shownTree(session), session.shown.measure, session.state];
  if (changeOf) {
    const width = figureWidth(root.weight, unit);
    return [
      { title: "A", width, cell: ({ node }) => quantity(changeOf(node).before, unit) },
      { title: "B", width, cell: ({ node }) => quantity(changeOf(node).after, unit) },
      {
        title: "Change",
        width: width + 20,
        cell: ({ node }) => span(changeInk(changeOf(node)), difference(changeOf(node), unit)),
      },
    ];
  }
  const whole = root.weight;
  return [
    ...amountColumns(inverted ? "Self" : "Total", (/** @type {Line} */ { node }) => node.total, whole, unit),
    ...(inverted ? [] : amountColumns("Self", (/** @type {Line} */ { node }) => node.own, whole, unit, 3)),
  ];
}

/** @param {Session} session @returns {View} */
export function createCallTree(session) {
  const bar = div("bar first");
  const fillBar = () => {
    const node = outline.grid.rows[outline.grid.selected]?.node;
    refill(
      bar,
      ...treeSwitches(session),
      node && button("", () => session.update({ tab: "flame", zoom: keysTo(node) }), "Flame graph"),
      ...(node ? functionActions(session, node.label) : []),
      span("status"),
      matchedShare(session),
    );
  };
  const outline = new Outline({ name: "Call tree", onSelect: fillBar });
  let followed = "";

  const render = () => {
    const [{ root }, { inverted, zoom }, { matches }] = [shownTree(session), session.state, session.search];
    // A function's own row in the inverted tree says more than all the paths that lead to it.
    const named = inverted && matches ? root.children().filter(({ label }) => matches(label.name)) : [];
    outline.show(
      [
        ...figureColumns(session),
        outline.nameColumn(
          inverted ? "Function, then its callers" : "Process, then its calls",
          matches,
          "minmax(420px, 1fr)",
        ),
        { title: "Module", width: "180px", leaves: 2, cell: ({ node }) => span("dim", node.label.module) },
      ],
      named.length > 0 ? named : root.children().filter((node) => !matches || node.holds(matches)),
      { opensLargest: !inverted, matches, emptyText: whyEmpty(session, "Nothing matches the filters.") },
    );
    if (JSON.stringify(zoom) !== followed) outline.openPath(zoom);
    followed = JSON.stringify(zoom);
    fillBar();
  };
  return { element: div("view", outline.grid.element, bar), render, focus: () => outline.grid.element.focus() };
}
