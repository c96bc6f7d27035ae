// The flame graph. A click zooms to a frame, and the arrow keys walk the frames.

import { matchedAmount } from "../query/inverted.mjs";
import { button, div, make, onResize, prepare, refill, span, styled } from "../ui/dom.mjs";
import { describeAmount, functionActions, swatch } from "../ui/parts.mjs";
import { difference, fromTo, ratio, share } from "../ui/text.mjs";
import { hideTooltip, showTooltip } from "../ui/tooltip.mjs";
import { FRAME_HEIGHT, coloursByChange, coloursByKind, layOut, paintFlame } from "./flame_paint.mjs";
import { follow, namesTo, shownTree, treeSwitches } from "./trees.mjs";
/** @import { TreeNode } from "../query/nodes.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */
/** @import { Frame } from "./flame_paint.mjs" */

/** @param {Session} session @returns {View} */
export function createFlame(session) {
  const canvas = make("canvas", { ariaLabel: "Flame graph" });
  const [bar, all] = [div("bar"), div("", canvas)];
  const scroller = make("div", { className: "flame", tabIndex: 0 }, all);
  /** @type {Frame[][]} */
  let levels = [];
  /** @type {TreeNode | null} The frame that the keys have reached. */
  let cursor = null;
  let [laidOut, size] = [/** @type {TreeNode | null} */ (null), ""];
  const zoomed = () => follow(shownTree(session).root, session.state.zoom);
  const sizeNow = () => `${all.clientWidth} ${scroller.clientHeight}`;

  const draw = () => {
    const { changeOf } = shownTree(session);
    const colourOf = changeOf ? coloursByChange(changeOf) : coloursByKind(session.shown.recording);
    const height = Math.min(scroller.clientHeight, levels.length * FRAME_HEIGHT);
    const looks = { colourOf, matches: session.matcher(session.state.search), root: zoomed(), cursor };
    paintFlame(prepare(canvas, all.clientWidth, height), levels, scroller.scrollTop, height, looks);
  };

  const fillBar = () => {
    const { query, measure } = session.shown;
    const [node, whole] = [cursor ?? zoomed(), query.weights(measure).total.weight];
    const matches = session.matcher(session.state.search);
    const keys = session.isDiff
      ? [
          ["grew", "bad"],
          ["shrank", "kernel"],
          ["within noise", "frame"],
        ]
      : [
          ["user", "user"],
          ["kernel", "kernel"],
        ];
    refill(
      bar,
      ...treeSwitches(session),
      zoomed().depth > 0 && button("", () => session.update({ zoom: [] }), "Reset zoom"),
      ...functionActions(session, node.label),
      make(
        "span",
        { className: "status", role: "status" },
        ...(node.depth === 0
          ? [span("dim", "Click a frame to zoom")]
          : [span("name", node.label.name), span("dim", `  ${describeAmount(node.total, whole, measure.unit)}`)]),
      ),
      matches && span("match", `${share(matchedAmount(query, measure, matches), whole)} match`),
      div("legend", ...keys.map(([name, colour]) => span("", swatch(colour), name))),
    );
  };

  const render = () => {
    const root = zoomed();
    if (root !== laidOut) cursor = null;
    fillBar();
    if (root !== laidOut || size !== sizeNow()) levels = layOut(root, all.clientWidth);
    styled(all, { height: `${levels.length * FRAME_HEIGHT}px` });
    if (root !== laidOut) scroller.scrollTop = Math.min(scroller.scrollTop, root.depth * FRAME_HEIGHT);
    [laidOut, size] = [root, sizeNow()];
    draw();
  };

  /** @param {MouseEvent} event */
  const nodeAt = ({ offsetX, offsetY }) =>
    levels[Math.floor((offsetY + scroller.scrollTop) / FRAME_HEIGHT)]?.find(
      ({ x, width }) => offsetX >= x && offsetX < x + width,
    )?.node;
  canvas.addEventListener("pointermove", (event) => {
    const node = nodeAt(event);
    styled(canvas, { cursor: node ? "pointer" : "" });
    if (!node) return hideTooltip();
    const [{ root, changeOf }, { unit }] = [shownTree(session), session.shown.measure];
    const change = changeOf?.(node);
    showTooltip(event, span("name", node.label.name), [
      ["Total", describeAmount(node.total, root.total.weight, unit)],
      ["Self", !session.state.inverted && node.own.weight > 0 && describeAmount(node.own, root.total.weight, unit)],
      ["Change", change && `${fromTo(change, unit)}  (${difference(change, unit)} ${ratio(change)})`],
      ["Module", node.label.module],
    ]);
  });
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("click", (event) => {
    const node = nodeAt(event);
    if (node) session.update({ zoom: namesTo(node) });
  });
  scroller.addEventListener("keydown", (event) => {
    const node = cursor ?? zoomed();
    if (event.key === "Enter") return session.update({ zoom: namesTo(node) });
    if (!event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    const level = levels[node.depth];
    const position = level.findIndex((frame) => frame.node === node);
    const below = levels[node.depth + 1]?.find((frame) => frame.node.parent === node);
    const next = {
      ArrowUp: node.parent,
      ArrowDown: below?.node,
      ArrowLeft: level[position - 1]?.node,
      ArrowRight: level[position + 1]?.node,
    };
    cursor = next[/** @type {keyof typeof next} */ (event.key)] ?? node;
    const top = cursor.depth * FRAME_HEIGHT;
    scroller.scrollTop = Math.max(Math.min(scroller.scrollTop, top), top + FRAME_HEIGHT - scroller.clientHeight);
    fillBar();
    draw();
  });
  scroller.addEventListener("scroll", draw);
  onResize(scroller, () => size !== sizeNow() && render());
  return { element: div("view", bar, scroller), render, focus: () => scroller.focus() };
}
