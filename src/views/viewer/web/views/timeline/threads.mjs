// The timeline's lanes, and what the pointer finds in them. Only those on screen are drawn.

import { lanesOf } from "../../query/lanes.mjs";
import { eventIn, stateAt } from "../../query/moments.mjs";
import { isAlive } from "../../query/processes.mjs";
import { div, make, onResize, prepare, span, styled } from "../../ui/dom.mjs";
import { namesOf, swatch } from "../../ui/parts.mjs";
import { count, duration } from "../../ui/text.mjs";
import { stateColour } from "../../ui/theme.mjs";
import { hideTooltip, showTooltip } from "../../ui/tooltip.mjs";
import { toEvent } from "../details.mjs";
import { outcomeOf } from "../syscalls.mjs";
import { STATE_HEIGHT, bandsOf, paintLane } from "./lane_paint.mjs";
import { Painter } from "./paint.mjs";
/** @import { Lane } from "../../query/lanes.mjs" */
/** @import { Event } from "../../query/moments.mjs" */
/** @import { Recording } from "../../query/recording.mjs" */
/** @import { Child } from "../../ui/dom.mjs" */
/** @import { Session } from "../../ui/session.mjs" */
/** @import { PlacedLane } from "./lane_paint.mjs" */
/** @import { Plot } from "./paint.mjs" */

/**
 * @typedef {object} Pointed
 * @property {PlacedLane} lane
 * @property {number} [thread] Unknown in a shared lane's caption and gaps.
 * @property {Event | null} [event]
 * @property {ReturnType<typeof stateAt>} [doing]
 */

/** Of the window's height. */
const OPENING_SHARE = 0.2;

/** @param {Recording} recording @param {Lane[]} lanes @returns {PlacedLane[]} */
function placed(recording, lanes) {
  let bottom = 0;
  return lanes.map((lane) => {
    const bands = bandsOf(recording, lane);
    const [top, height] = [bottom, bands.reduce((sum, band) => sum + band.height, 0)];
    bottom += height;
    return { ...lane, top, height, bands };
  });
}

/** @param {PlacedLane[]} lanes */
function heightOf(lanes) {
  return lanes.reduce((sum, { height }) => sum + height, 0);
}

/** @param {Session} session @param {Pointed} pointed @returns {[Child, [string, Child][]]} */
function describe(session, { lane, thread, event, doing }) {
  const { recording } = session.shown;
  if (thread === undefined) return [`${count(lane.sharers)} × ${lane.title}`, [["Click", "keeps only these"]]];
  const [{ tid, name }, { pid, command, brief, exit }] = [recording.about.threads[thread], recording.processOf(thread)];
  const who = `${pid === tid ? brief : name} (pid ${pid}, tid ${tid})`;
  /** @param {string} colour @param {string} what @param {number} time */
  const title = (colour, what, time) => span("", swatch(colour), `${what}, ${duration(time)}`);
  /** @param {number[]} functions */
  const place = (functions) => namesOf(session, functions).join(" ‹ ");
  if (doing) {
    const wait = event && recording.about.listed.waits[recording.tables.waitsSites.kind[event.site]];
    const what = recording.stateName(doing.state) + (wait?.isIdle ? " (idle)" : "");
    const facts = wait
      ? {
          In: `${wait.call} ${wait.object}`.trim(),
          At: place(wait.site),
          "Woken by": wait.waker,
          From: place(wait.wakerSite),
        }
      : {};
    return [
      title(stateColour(recording, doing.state), what, doing.duration),
      Object.entries({ Thread: who, ...facts }),
    ];
  }
  if (event) {
    const { files, error } = event.table === "syscalls" ? outcomeOf(session, event) : { files: [], error: "" };
    const facts = {
      Thread: who,
      On: files.join(", "),
      "Failed with": error,
      At: place(recording.callSite(event.stack)),
    };
    return [title(event.table, event.name, event.duration), Object.entries(facts)];
  }
  const [start, end] = recording.lifeOf(thread);
  return [
    command,
    Object.entries({
      Thread: who,
      Life: duration(end - start),
      End: exit,
      Click: "keeps only this thread; with Ctrl, adds it",
    }),
  ];
}

/** @param {Session} session @param {Pointed} pointed @param {boolean} adds */
function choose(session, { lane, thread, event }, adds) {
  const [{ state }, { recording }] = [session, session.shown];
  if (event) return session.update(toEvent(session, event));
  const threads =
    thread === undefined
      ? lanesOf(recording).flatMap((each) => (each.title === lane.title ? each.threads : []))
      : [thread];
  const tids = [...new Set(threads.map((id) => recording.about.threads[id].tid))];
  const [clicked, chosen] = [new Set(tids), new Set(state.tids)];
  const others = adds ? state.tids.filter((tid) => !clicked.has(tid)) : [];
  const isRemoved = tids.every((tid) => chosen.has(tid)) && (adds || chosen.size === clicked.size);
  const names = threads.map((id) => recording.about.threads[id].name);
  const change = session.onlyTasks(names, { tids: isRemoved ? others : [...others, ...tids] });
  // A tid goes on through `exec`, so the programs before and after it would come along.
  const isProgram = thread === undefined && !adds && lane.title === recording.processOf(threads[0]).program;
  session.update(isProgram ? session.onlyTasks(lane.title, { comms: [lane.title] }) : change);
}

/** @param {Session} session @param {() => Plot} plot */
export function createThreads(session, plot) {
  const canvas = make("canvas", { ariaLabel: "Threads" });
  const all = div("", canvas);
  const element = make("div", { className: "threads", tabIndex: -1 }, all);
  const most = Math.max(...session.recordings.map((recording) => heightOf(placed(recording, lanesOf(recording)))));
  // Half a row at the end shows that more follow.
  const opening = (Math.floor((OPENING_SHARE * innerHeight) / STATE_HEIGHT) + 0.5) * STATE_HEIGHT;
  let [shownHeight, scrolled, revealed] = [Math.min(most, opening), 0, ""];
  styled(element, { height: `${shownHeight}px` });
  /** @type {PlacedLane[]} */
  let lanes = [];

  const draw = () => {
    const painter = new Painter(prepare(canvas, plot().right, Math.min(shownHeight, heightOf(lanes))), plot());
    const onScreen = lanes.filter(({ top, height }) => top + height > scrolled && top < scrolled + shownHeight);
    onScreen.forEach((lane) => paintLane(session, painter, lane, lane.top - scrolled));
  };

  /** @param {MouseEvent} pointer @returns {Pointed | undefined} */
  const pointedAt = ({ offsetX, offsetY }) => {
    const [{ recording, query }, y, time] = [session.shown, offsetY + scrolled, plot().timeAt(offsetX)];
    const lane = lanes.find(({ top, height }) => y >= top && y < top + height);
    if (!lane) return undefined;
    const isInPlot = offsetX >= plot().left;
    /** @param {number} id */
    const livesThen = (id) =>
      isInPlot && recording.lifeOf(id)[0] <= time + plot().step && recording.lifeOf(id)[1] >= time;
    const thread = lane.title ? lane.threads.find(livesThen) : lane.threads[0];
    if (thread === undefined || !isInPlot) return { lane, thread };
    const { table } = lane.bands.findLast(({ top }) => y >= lane.top + top) ?? lane.bands[0];
    if (table !== "waits")
      return { lane, thread, event: eventIn(query, table, thread, [time - plot().step, time + plot().step]) };
    const doing = stateAt(recording, thread, time);
    const isHidden = query.filter.noIdle && doing?.wait && recording.tables.waitsSites.isIdle[doing.wait.site];
    return isHidden ? { lane, thread } : { lane, thread, doing, event: doing?.wait };
  };

  canvas.addEventListener("pointermove", (event) => {
    const pointed = event.buttons ? undefined : pointedAt(event);
    styled(canvas, { cursor: event.offsetX < plot().left ? "pointer" : "" });
    if (pointed) showTooltip(event, ...describe(session, pointed));
    else hideTooltip();
  });
  canvas.addEventListener("pointerleave", hideTooltip);
  // Both are remembered, since asking the element would lay the page out at each drawing.
  const follow = () => {
    if (element.hidden || (shownHeight === element.clientHeight && scrolled === element.scrollTop)) return;
    [shownHeight, scrolled] = [element.clientHeight, element.scrollTop];
    draw();
  };
  element.addEventListener("scroll", follow);
  onResize(element, follow);

  /** A name chooses its thread, and an event opens in its tab. @param {PointerEvent} event */
  const click = (event) => {
    const pointed = pointedAt(event);
    if (pointed) choose(session, pointed, event.ctrlKey || event.metaKey || event.shiftKey);
  };

  const render = () => {
    const [{ recording, query }, { event }] = [session.shown, session];
    element.hidden = session.state.hidesThreads;
    if (element.hidden) return;
    const alive = lanesOf(recording).map((lane) => ({
      ...lane,
      threads: lane.threads.filter((id) => isAlive(query, id)),
    }));
    lanes = placed(
      recording,
      alive.filter(({ threads }) => threads.length > 0),
    );
    styled(all, { height: `${heightOf(lanes)}px` });
    const choice = `${session.state.event} ${event && plot().span}`;
    /** @param {number} id */
    const isWanted = (id) =>
      event && choice !== revealed
        ? id === event.thread
        : query.selection.threads[id] && query.tail?.stretches[id].length !== 0;
    const wanted = lanes.filter(({ threads }) => threads.some(isWanted));
    const isOnScreen = wanted.some(({ top, height }) => top >= scrolled && top + height <= scrolled + shownHeight);
    const top = Math.min(
      isOnScreen || wanted.length === 0 ? scrolled : wanted[0].top - STATE_HEIGHT,
      heightOf(lanes) - shownHeight,
    );
    if (Math.max(0, top) !== scrolled) element.scrollTop = scrolled = Math.max(0, top);
    revealed = choice;
    draw();
  };
  return { element, canvas, click, render };
}
