// Zoom and search for the flame graph. Names only ever pass through textContent, so they stay text.
/* global readSearch, withoutSuffix */

const MIN_LABELLED_PERCENT = 1;

/** @typedef {{element: SVGElement, tooltip: string, name: string, start: number, weight: number, y: number}} Frame */

/** @type {Frame[]} Each frame is followed by its callees. The first stands for the whole. */
const frames = Array.from(document.getElementById("frames").children, (element) => {
  const tooltip = element.firstElementChild.textContent;
  return {
    element,
    tooltip,
    name: tooltip.slice(0, tooltip.lastIndexOf(" (")),
    start: Number(element.dataset.start),
    weight: Number(element.dataset.weight),
    y: Number(element.getAttribute("y")),
  };
});

// Search cannot see into the frames that stand for many small ones.
const hidesFrames = frames.some(({ name }) => /^\[[\d,]+ more\]$/.test(name));

/** @param {Frame} target The frame that is to fill the width. */
function zoom(target) {
  const end = target.start + target.weight;
  for (const { element, start, weight, y } of frames) {
    const overlaps = start < end && start + weight > target.start;
    const isAncestor = overlaps && y > target.y;
    element.classList.toggle("outside", !overlaps);
    element.classList.toggle("ancestor", isAncestor);
    if (overlaps) {
      const width = isAncestor ? 100 : (100 * weight) / target.weight;
      element.setAttribute("x", `${isAncestor ? 0 : (100 * (start - target.start)) / target.weight}%`);
      element.setAttribute("width", `${width}%`);
      element.classList.toggle("narrow", width < MIN_LABELLED_PERCENT);
    }
  }
  reset.disabled = target === frames[0];
}

/**
 * Marks the frames whose names match.
 * @param {(name: string) => boolean} isMatch
 * @returns {number} Their weight, in which a match above another match counts once.
 */
function mark(isMatch) {
  let matched = 0;
  let countedUpTo = 0;
  for (const { element, name, start, weight } of frames.slice(1)) {
    const matches = isMatch(name);
    element.classList.toggle("match", matches);
    if (matches && start >= countedUpTo) {
      matched += weight;
      countedUpTo = start + weight;
    }
  }
  return matched;
}

function search() {
  const names = frames.slice(1).map(({ name }) => name);
  const { matches, problem } = readSearch(input.value, names.map(withoutSuffix));
  // A suffix such as `_[k]` is no part of a name, unless nothing else matches.
  const bare = mark((name) => matches?.(withoutSuffix(name)) ?? false);
  const matched = bare || mark((name) => matches?.(name) ?? false);
  const percent = ((100 * matched) / frames[0].weight).toFixed(1);
  result.textContent = matches ? `matched ${hidesFrames ? "at least " : ""}${percent}%` : problem;
}

/**
 * @param {Element} parent
 * @param {string} tag
 * @param {Object} properties
 * @returns {HTMLElement}
 */
function addHtml(parent, tag, properties) {
  const element = document.createElementNS("http://www.w3.org/1999/xhtml", tag);
  return parent.appendChild(Object.assign(element, properties));
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.key === "Escape") {
    input.value = "";
    search();
    zoom(frames[0]);
  } else if (event.key === "f" ? event.ctrlKey || event.metaKey : event.key === "/" && event.target !== input) {
    event.preventDefault();
    input.focus();
  }
}

const controls = addHtml(document.getElementById("controls"), "div", {});
const result = addHtml(controls, "span", { id: "matched" });
const input = addHtml(controls, "input", { id: "search", placeholder: "Search (regular expression)", size: 30 });
const reset = addHtml(controls, "button", { id: "reset", textContent: "Reset zoom", disabled: true });

if (frames.length > 0) {
  const details = document.getElementById("details");
  for (const frame of frames) {
    frame.element.addEventListener("click", () => zoom(frame));
    frame.element.addEventListener("mouseenter", () => (details.textContent = frame.tooltip));
  }
  input.addEventListener("input", search);
  reset.addEventListener("click", () => zoom(frames[0]));
  window.addEventListener("keydown", onKey);

  // A deep graph is taller than the window: start at its root, and keep the controls in sight.
  const header = document.getElementById("header");
  window.addEventListener("scroll", () => header.setAttribute("transform", `translate(0 ${window.scrollY})`));
  window.addEventListener("load", () => window.scrollTo(0, frames[0].y));
}
