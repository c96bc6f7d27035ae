// The flame graph. A click zooms to a frame, and the arrow keys walk the frames.

import { button, div, fill, make, onResize, prepare, refill, span, styled } from "../ui/dom.mjs";
import { describeAmount, functionActions, notes, swatch } from "../ui/parts.mjs";
import { counted, difference, fromTo, quantity, ratio } from "../ui/text.mjs";
import { LANGUAGES } from "../ui/theme.mjs";
import { hideTooltip, showTooltip } from "../ui/tooltip.mjs";
import {
  FRAME_HEIGHT,
  coloursByChange,
  coloursByKind,
  firstLevels,
  layOut,
  narrowOnes,
  paintFlame,
} from "./flame_paint.mjs";
import { follow, keysTo, matchedShare, shownTree, treeSwitches } from "./trees.mjs";
/** @import { TreeNode } from "../query/nodes.mjs" */
/** @import { Session, View } from "../ui/session.mjs" */
/** @import { Frame } from "./flame_paint.mjs" */

const NAMED_IN_TOOLTIP = 3;
/** In milliseconds. */
const LATER = 150;

/** Each colour, and what it means. @param {Session} session */
function legendOf({ isDiff, shown: { recording } }) {
  const languages = Object.entries(LANGUAGES).filter(([name]) =>
    recording.about.modules.some(({ language }) => language === name),
  );
  const entries = isDiff
    ? Object.entries({ bad: "grew", kernel: "shrank", frame: "within noise" })
    : [...languages, ["user", languages.length ? "native" : "user"], ["kernel", "kernel"]];
  return div("legend", ...entries.map(([colour, name]) => span("", swatch(colour), name)));
}

/** @param {Session} session @param {TreeNode} node */
function describeTotal(session, node) {
  const [{ root, changeOf }, { unit }] = [shownTree(session), session.shown.measure];
  const change = changeOf?.(node);
  if (!change) return describeAmount(node.total, root.weight, unit);
  return `${fromTo(change, unit)}  (${difference(change, unit)} ${ratio(change)})`;
}

/** @param {Session} session @param {MouseEvent} event @param {Frame} frame */
function showFrame(session, event, frame) {
  const { node } = frame;
  const [{ root, changeOf }, { unit }] = [shownTree(session), session.shown.measure];
  if (frame.narrow) {
    const narrow = narrowOnes(frame);
    const sum = narrow.reduce((all, { weight }) => all + weight, 0);
    const largest = narrow.slice(0, NAMED_IN_TOOLTIP).map(({ label }) => label.name);
    return showTooltip(event, `${counted(narrow.length, "frame")}, too narrow to draw`, [
      [changeOf ? "A + B" : "Total", quantity(sum, unit)],
      ["Largest", span("name", largest.join(", "))],
      ["Click", "shows them"],
    ]);
  }
  const hasOwn = !session.state.inverted && !changeOf && node.own.weight > 0;
  showTooltip(event, span("name", node.label.name), [
    [changeOf ? "Change" : "Total", describeTotal(session, node)],
    ["Self", hasOwn && describeAmount(node.own, root.weight, unit)],
    ["Module", node.label.module],
  ]);
}

/** @param {Session} session @returns {View} */
export function createFlame(session) {
  const canvas = make("canvas", { ariaLabel: "Flame graph" });
  const [bar, remarks, all] = [div("bar first"), div("notes first"), div("", canvas)];
  const scroller = make("div", { className: "flame", tabIndex: 0 }, all);
  /** @type {Frame[][]} */
  let levels = [];
  /** @type {TreeNode | null} The frame that the keys have reached. */
  let cursor = null;
  let [laidOut, size] = [/** @type {TreeNode | null} */ (null), ""];
  let pending = 0;
  const zoomed = () => follow(shownTree(session).root, session.state.zoom);
  const sizeNow = () => `${all.clientWidth} ${scroller.clientHeight}`;

  const draw = () => {
    const { changeOf } = shownTree(session);
    const colourOf = changeOf ? coloursByChange(changeOf) : coloursByKind(session.shown.recording);
    const height = Math.min(scroller.clientHeight, levels.length * FRAME_HEIGHT);
    const looks = { colourOf, matches: session.search.matches, root: zoomed(), cursor };
    paintFlame(prepare(canvas, all.clientWidth, height), levels, scroller.scrollTop, height, looks);
  };

  const fillBar = () => {
    const node = cursor ?? zoomed();
    const hint = session.isDiff ? "Widths are A + B. Click a frame to zoom" : "Click a frame to zoom";
    refill(
      bar,
      ...treeSwitches(session),
      zoomed().depth > 0 && button("", () => session.update({ zoom: [] }), "Reset zoom"),
      ...functionActions(session, node.label),
      make(
        "span",
        { className: "status", role: "status" },
        ...(node.depth === 0
          ? [span("dim", hint)]
          : [
              span("name", node.label.name),
              span("dim", `  ${describeTotal(session, node)}  ${node.label.module ?? ""}`),
            ]),
      ),
      matchedShare(session),
      legendOf(session),
    );
  };

  /** The levels below the window can wait until the rest is on screen. @param {number} most */
  const extend = (most) => {
    clearTimeout(pending);
    // Another tab's filter has taken the tree's memory by now.
    if (!scroller.isConnected) return;
    const isAll = layOut(levels, levels[0][0].width / zoomed().weight, most);
    styled(all, { height: `${levels.length * FRAME_HEIGHT}px` });
    if (!isAll) pending = setTimeout(() => extend(Infinity), LATER);
  };

  const render = () => {
    const root = zoomed();
    const { zoom } = session.state;
    const shown = root.depth ? `its caller ${root.label.name}` : "everything";
    fill(
      remarks,
      ...notes([
        root.depth < zoom.length && `${zoom.at(-1)} has no ${session.state.metric} here, so this shows ${shown}`,
      ]),
    );
    if (root !== laidOut) scroller.scrollTop = Math.min(scroller.scrollTop, root.depth * FRAME_HEIGHT);
    if (root !== laidOut || size !== sizeNow()) [levels, cursor] = [firstLevels(root, all.clientWidth), null];
    [laidOut, size] = [root, sizeNow()];
    extend((scroller.scrollTop + scroller.clientHeight) / FRAME_HEIGHT + 1);
    draw();
    fillBar();
  };

  /** @param {MouseEvent} event */
  const frameAt = ({ offsetX, offsetY }) =>
    levels[Math.floor((offsetY + scroller.scrollTop) / FRAME_HEIGHT)]?.find(
      ({ x, width }) => offsetX >= x && offsetX < x + width,
    );
  canvas.addEventListener("pointermove", (event) => {
    const frame = frameAt(event);
    styled(canvas, { cursor: frame ? "pointer" : "" });
    if (frame) showFrame(session, event, frame);
    else hideTooltip();
  });
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("click", (event) => {
    const frame = frameAt(event);
    // The children of a frame that fills the width cannot get wider, but the call tree lists them.
    if (frame?.narrow && frame.node === zoomed()) session.update({ tab: "tree", zoom: keysTo(narrowOnes(frame)[0]) });
    else if (frame) session.update({ zoom: keysTo(frame.node) });
  });
  scroller.addEventListener("keydown", (event) => {
    const node = cursor ?? zoomed();
    if (event.key === "Enter") return session.update({ zoom: keysTo(node) });
    if (!event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    extend(Infinity);
    const [level, next] = [0, 1].map((below) => levels[node.depth + below]?.filter(({ narrow }) => !narrow) ?? []);
    const position = level.findIndex((frame) => frame.node === node);
    const below = next.find((frame) => frame.node.parent === node);
    const moves = {
      ArrowUp: node.parent,
      ArrowDown: below?.node,
      ArrowLeft: level[position - 1]?.node,
      ArrowRight: level[position + 1]?.node,
    };
    cursor = moves[/** @type {keyof typeof moves} */ (event.key)] ?? node;
    const top = cursor.depth * FRAME_HEIGHT;
    scroller.scrollTop = Math.max(Math.min(scroller.scrollTop, top), top + FRAME_HEIGHT - scroller.clientHeight);
    fillBar();
    draw();
  });
  scroller.addEventListener("scroll", draw);
  onResize(scroller, () => size !== sizeNow() && render());
  return { element: div("view", scroller, bar, remarks), render, focus: () => scroller.focus() };
}
