// The one box that follows the pointer.

import { div, fill, span, styled } from "./dom.mjs";
/** @import { Child } from "./dom.mjs" */

const GAP = 14;
export const tooltip = div("tooltip");
tooltip.hidden = true;

/**
 * @param {MouseEvent} event @param {Child} title @param {[string, Child][]} facts Those without a value are left out.
 */
export function showTooltip({ clientX, clientY }, title, facts) {
  const cells = facts.flatMap(([name, value]) => (value ? [span("dim", name), span("", value)] : []));
  fill(tooltip, div("tooltip-title", title), div("facts", ...cells));
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = Math.max(0, Math.min(clientX + GAP, innerWidth - width - GAP));
  const top = clientY + GAP + height > innerHeight ? clientY - GAP - height : clientY + GAP;
  styled(tooltip, { transform: `translate(${left}px, ${top}px)` });
}

export function hideTooltip() {
  tooltip.hidden = true;
}
