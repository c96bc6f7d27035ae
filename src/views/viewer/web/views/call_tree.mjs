// The call tree, top-down or inverted.

import { button, div, refill, span } from "../ui/dom.mjs";
import { amountColumns, functionActions } from "../ui/parts.mjs";
import { difference } from "../ui/text.mjs";
import { Outline } from "./outline.mjs";
import { namesTo, shownTree, treeSwitches } from "./trees.mjs";
/** @import { Session, View } from "../ui/session.mjs" */
/** @import { Line } from "./outline.mjs" */

/** @param {Session} session @returns {View} */
export function createCallTree(session) {
  const bar = div("bar");
  const fillBar = () => {
    const node = outline.grid.rows[outline.grid.selected]?.node;
    refill(
      bar,
      ...treeSwitches(session),
      node && button("", () => session.update({ tab: "flame", zoom: namesTo(node) }), "Flame graph"),
      ...(node ? functionActions(session, node.label) : []),
    );
  };
  const outline = new Outline({ name: "Call tree", onSelect: fillBar });

  const render = () => {
    const [{ root, changeOf }, { unit }, { inverted, search }] = [
      shownTree(session),
      session.shown.measure,
      session.state,
    ];
    const matches = session.matcher(search);
    /** @param {Line} line */
    const change = ({ node }) => {
      const found = changeOf?.(node);
      return (
        found && span(!found.isReal ? "dim" : found.after > found.before ? "bad" : "good", difference(found, unit))
      );
    };
    outline.show(
      [
        ...amountColumns(
          inverted ? "Self" : "Total",
          (/** @type {Line} */ { node }) => node.total,
          root.total.weight,
          unit,
        ),
        ...(inverted ? [] : amountColumns("Self", (/** @type {Line} */ { node }) => node.own, root.total.weight, unit)),
        ...(changeOf ? [{ title: "Change", width: 100, cell: change }] : []),
        outline.nameColumn(inverted ? "Function, then its callers" : "Process, then its calls", matches),
        { title: "Module", width: "180px", cell: ({ node }) => span("dim", node.label.module) },
      ],
      root.children().filter(({ label }) => !inverted || !matches || matches(label.name)),
      !inverted,
    );
    fillBar();
  };
  return { element: div("view", bar, outline.grid.element), render, focus: () => outline.grid.element.focus() };
}
