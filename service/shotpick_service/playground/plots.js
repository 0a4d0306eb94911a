// Small bar charts with one bar a day.
import { element, quiet } from "./page.js";

const DAYS = 30, DAY = 86_400_000;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Plot `valueOf` each day's counts. The bars run from `low` to `high`, and `line` is dashed across. */
export function plot({ title, days, valueOf, written, low = 0, high, line }) {
  const first = Math.min(Date.now() - 6 * DAY, ...Object.keys(days).map(Date.parse)), length = Math.min(DAYS, 1 + Math.floor((Date.now() - first) / DAY));
  const dates = Array.from({ length }, (_, i) => new Date(Date.now() - (length - 1 - i) * DAY).toISOString().slice(0, 10));
  const values = dates.map((date) => (days[date] ? valueOf(days[date]) : NaN));
  const top = high ?? (Math.max(...values.filter(Number.isFinite)) || 1);
  const height = (value) => Math.max(1, (100 * (value - low)) / (top - low));
  const bars = values.flatMap((value, i) => (Number.isFinite(value)
    ? [shape("rect", { x: i + 0.1, width: 0.8, y: 100 - height(value), height: height(value) }, shape("title", {}, `${dates[i]}: ${written(value)}`))] : []));
  const dashed = line ? [shape("line", { x1: 0, x2: length, y1: 100 - height(line), y2: 100 - height(line) })] : [];
  const picture = shape("svg", { viewBox: `0 0 ${length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}, by day` }, ...bars, ...dashed);
  const axis = element("div", { className: "axis" }, element("span", {}, `${length - 1} days ago`), element("span", {}, "today"));
  return element("figure", {}, quiet(title), picture, axis);
}
