// The timeline's track for each thread. Only those on screen are drawn.

import { picksTasks } from "../query/filter.mjs";
import { callSite } from "../query/highlights.mjs";
import { isAlive, threadsInTreeOrder } from "../query/processes.mjs";
import { Coverage, intervalAt } from "../query/tracks.mjs";
import { waitKey, wakerName } from "../query/waits.mjs";
import { div, make, onResize, prepare, span, styled } from "../ui/dom.mjs";
import { swatch } from "../ui/parts.mjs";
import { duration } from "../ui/text.mjs";
import { stateColour } from "../ui/theme.mjs";
import { hideTooltip, showTooltip } from "../ui/tooltip.mjs";
import { GUTTER, Painter } from "./timeline_paint.mjs";
/** @import { Session } from "../ui/session.mjs" */

const ROW_HEIGHT = 16;
/** Of the window's height. */
const OPENING_SHARE = 0.2;
const DEEPEST_INDENT = 6;

/** @param {Session} session @param {() => number} width @param {(x: number) => number} timeAt */
export function createThreads(session, width, timeAt) {
  const canvas = make("canvas", { ariaLabel: "Threads" });
  const all = div("", canvas);
  const element = div("threads", all);
  const most = Math.max(...session.recordings.map((recording) => threadsInTreeOrder(recording).length));
  // Half a row at the end shows that more follow.
  const openingRows = Math.min(most, Math.floor((OPENING_SHARE * innerHeight) / ROW_HEIGHT) + 0.5);
  styled(element, { height: `${openingRows * ROW_HEIGHT}px` });
  /** @type {ReturnType<typeof threadsInTreeOrder>} */
  let rows = [];
  let drawnHeight = 0;

  const draw = () => {
    const { recording, query } = session.shown;
    drawnHeight = element.clientHeight;
    const context = prepare(canvas, GUTTER + width(), Math.min(drawnHeight, rows.length * ROW_HEIGHT));
    const painter = new Painter(context, recording, session.span, width());
    const first = Math.floor(element.scrollTop / ROW_HEIGHT);
    rows.slice(first, first + drawnHeight / ROW_HEIGHT + 2).forEach(({ thread, depth, isFirst }, offset) => {
      const top = (first + offset) * ROW_HEIGHT - element.scrollTop;
      const { name, tid } = recording.about.threads[thread];
      const { command } = recording.processOf(thread);
      const isKept = query.selection.threads[thread];
      if (isKept && picksTasks(query.filter)) painter.box("selected", 0, top, GUTTER + width(), ROW_HEIGHT);
      context.globalAlpha = isKept ? 1 : 0.4;
      const indent = 10 * (Math.min(depth, DEEPEST_INDENT) + Number(!isFirst));
      painter.caption(
        isFirst ? command : name || command,
        String(tid),
        top + ROW_HEIGHT / 2,
        indent,
        isFirst ? "text" : "dim",
      );
      painter.track(
        new Coverage(session.span, width()).addThread(recording, thread, true),
        thread,
        top + 2,
        ROW_HEIGHT - 4,
      );
      context.globalAlpha = 1;
    });
  };

  /** @param {MouseEvent} event */
  const pointedAt = ({ offsetX, offsetY }) => {
    const row = rows[Math.floor((offsetY + element.scrollTop) / ROW_HEIGHT)];
    const interval = row && offsetX >= GUTTER ? intervalAt(session.shown.recording, row.thread, timeAt(offsetX)) : null;
    return row && { thread: row.thread, interval };
  };

  canvas.addEventListener("pointermove", (event) => {
    const { recording } = session.shown;
    const found = pointedAt(event);
    styled(canvas, { cursor: event.offsetX < GUTTER ? "pointer" : "" });
    if (!found || event.buttons) return hideTooltip();
    const { thread, interval } = found;
    const [{ tid, name }, { pid, command, exit }] = [recording.about.threads[thread], recording.processOf(thread)];
    const who = `${name} (pid ${pid}, tid ${tid})`;
    if (!interval) {
      const [start, end] = recording.lifeOf(thread);
      const hint = event.offsetX < GUTTER && "keeps only this thread; with Ctrl, adds it";
      return showTooltip(event, command, [
        ["Thread", who],
        ["Life", duration(end - start)],
        ["End", exit],
        ["Click", hint],
      ]);
    }
    const {
      about: { listed },
      tables: { waitsSites: sites },
    } = recording;
    const { state, site } = interval;
    const title = span(
      "",
      swatch(stateColour(recording, state)),
      `${recording.stateName(state)}, ${duration(interval.duration)}`,
    );
    if (site === undefined) return showTooltip(event, title, [["Thread", who]]);
    showTooltip(event, title, [
      ["Thread", who],
      ["In", `${listed.syscalls[sites.call[site]]} ${listed.objects[sites.object[site]]}`.trim()],
      ["At", callSite(recording, sites.stack[site]).join(" ‹ ")],
      ["Woken by", wakerName(recording, site)],
      ["From", callSite(recording, sites.wakerStack[site]).join(" ‹ ")],
    ]);
  });
  canvas.addEventListener("pointerleave", hideTooltip);
  element.addEventListener("scroll", draw);
  onResize(element, () => element.clientHeight !== drawnHeight && draw());

  /** A name chooses its thread, and a wait opens in the table of waits. @param {PointerEvent} event */
  const click = (event) => {
    const {
      state,
      shown: { recording, query },
    } = session;
    const found = pointedAt(event);
    if (!found) return;
    if (found.interval?.site !== undefined && query.selection.threads[found.thread]) {
      return session.update({ tab: "waits", wait: waitKey(recording, found.interval.site) });
    }
    const { tid, name } = recording.about.threads[found.thread];
    const others = event.ctrlKey || event.metaKey || event.shiftKey ? state.tids.filter((other) => other !== tid) : [];
    const isRemoved = state.tids.includes(tid) && (others.length > 0 || state.tids.length === 1);
    session.pickTasks(name, { tids: isRemoved ? others : [...others, tid] });
  };

  const render = () => {
    const { recording, query } = session.shown;
    element.hidden = session.state.hidesThreads;
    if (element.hidden) return;
    rows = threadsInTreeOrder(recording).filter(({ thread }) => isAlive(query, thread));
    styled(all, { height: `${rows.length * ROW_HEIGHT}px` });
    const kept = rows.flatMap(({ thread }, index) => (query.selection.threads[thread] ? index * ROW_HEIGHT : []));
    const isOnScreen = kept.some(
      (top) => top + ROW_HEIGHT > element.scrollTop && top < element.scrollTop + element.clientHeight,
    );
    if (!isOnScreen && kept.length > 0) element.scrollTop = kept[0] - ROW_HEIGHT;
    draw();
  };
  return { element, canvas, click, render };
}
