// A learning curve: accuracy against the labels that taught it.

import { count, percent } from "./dom.js";

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** The axis of accuracy ends at 100%, and starts low enough that noise does not look like a trend. */
function scales(points, [left, right], [top, bottom]) {
  const floor = Math.max(Math.min(Math.floor(5 * Math.min(...points.map(({ accuracy }) => accuracy)) - 0.25) / 5, 0.6), 0);
  const x = (labels) => left + ((right - left) * labels) / (points.at(-1).labels || 1);
  const y = (accuracy) => bottom - ((bottom - top) * (accuracy - floor)) / (1 - floor);
  const line = shape("polyline", { class: "line", points: points.map(({ labels, accuracy }) => `${x(labels)},${y(accuracy)}`).join(" ") });
  return { x, y, floor, line };
}

export const sparkline = (points) =>
  shape("svg", { class: "spark", viewBox: "0 0 72 22", "aria-hidden": "true" }, ...(points.length > 1 ? [scales(points, [2, 70], [2, 20]).line] : []));

export function curve(points) {
  const { x, y, floor, line } = scales(points, [40, 388], [10, 126]);
  const told = ({ labels, accuracy }) => `${percent(accuracy, 0)} after ${count(labels, "label")}`;
  const grid = [floor, (floor + 1) / 2, 1].flatMap((level) => [
    shape("line", { x1: 40, x2: 388, y1: y(level), y2: y(level) }),
    shape("text", { x: 33, y: y(level) + 4, "text-anchor": "end" }, percent(level, 0)),
  ]);
  return shape(
    "svg",
    { class: "curve", viewBox: "0 0 400 150", role: "img", "aria-label": `Accuracy: ${points.map(told).join(", ")}` },
    ...grid,
    line,
    ...points.map((point) => shape("circle", { cx: x(point.labels), cy: y(point.accuracy), r: 3.5 }, shape("title", {}, told(point)))),
    shape("text", { x: 40, y: 145 }, "untaught"),
    shape("text", { x: 392, y: 145, "text-anchor": "end" }, `taught by ${count(points.at(-1).labels, "label")}`),
  );
}
