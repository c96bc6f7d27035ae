// The overview's table of processes.

import { processTree } from "../query/processes.mjs";
import { STATE } from "../query/recording.mjs";
import { link, span, styled } from "../ui/dom.mjs";
import { Grid } from "../ui/grid.mjs";
import { figureWidth, stackedBar, swatch } from "../ui/parts.mjs";
import { count, quantity } from "../ui/text.mjs";
import { stateColour } from "../ui/theme.mjs";
/** @import { ProcessGroup } from "../query/processes.mjs" */
/** @import { Column } from "../ui/grid.mjs" */
/** @import { Session } from "../ui/session.mjs" */

const MOST_ROWS_ON_SCREEN = 10;

/** @param {Float64Array} amounts */
function sum(amounts) {
  return amounts.reduce((a, b) => a + b, 0);
}

/** @param {Session} session */
export function createProcessTree(session) {
  /** @type {Grid<ProcessGroup>} */
  const grid = new Grid({ name: "Processes", onOpen: ({ program, pids }) => session.pickTasks(program, { pids }) });

  const render = () => {
    const { recording, query, measure: chosen } = session.shown;
    const wall = recording.builtIn("wall");
    const measure = wall ?? chosen;
    const groups = processTree(query, measure);
    const largest = groups.reduce((most, { states }) => Math.max(most, sum(states)), 0);
    /** @param {string} title @param {(states: Float64Array) => number} pick @returns {Column<ProcessGroup>} */
    const figure = (title, pick) => ({
      title,
      width: figureWidth(largest, measure.unit),
      cell: ({ states }) => span(pick(states) ? "" : "dim", quantity(pick(states), measure.unit)),
    });
    /** @param {ProcessGroup} group */
    const name = ({ label, program, depth, pids }) => {
      const pick = link("name", () => session.pickTasks(program, { pids }), label);
      const parts = [depth > 0 && span("dim", "└ "), pids.length > 1 && span("badge", `${count(pids.length)} ×`), pick];
      return styled(span("chain", ...parts), { "padding-left": `${14 * Math.max(0, Math.min(depth, 12) - 1)}px` });
    };
    /** @param {ProcessGroup} group */
    const mostly = ({ states }) => {
      const state = states.indexOf(Math.max(...states));
      return states[state] > 0 && span("", swatch(stateColour(recording, state)), recording.stateName(state));
    };
    /** @param {ProcessGroup} group */
    const bar = ({ states }) =>
      stackedBar(
        Array.from(states, (weight, state) => ({
          weight,
          name: wall ? recording.stateName(state) : measure.name,
          colour: stateColour(recording, state),
        })),
        largest,
        measure.unit,
      );
    const ofWall = [
      figure("CPU", (states) => states[STATE.cpu]),
      figure("Run queue", (states) => states[STATE.runqueue]),
      figure("Blocked", (states) => sum(states.subarray(STATE.blocked))),
      { title: "Mostly", width: "120px", cell: mostly },
    ];
    styled(grid.element, {
      height: `${(Math.min(groups.length, MOST_ROWS_ON_SCREEN + 0.5) + 1) * grid.rowHeight + 4}px`,
    });
    grid.show(
      [
        { title: "Process", width: "minmax(200px, 3fr)", cell: name },
        { title: "Threads", width: 72, cell: ({ threads }) => count(threads) },
        ...(wall ? ofWall : [figure(measure.name, sum)]),
        { title: "", width: "minmax(80px, 2fr)", cell: bar },
      ],
      groups,
    );
    return groups.length > 0;
  };
  return { element: grid.element, render };
}
