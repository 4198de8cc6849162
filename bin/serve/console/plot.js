// Draws series against time.

import { aside, box, make } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [560, 170, 58, 8, 10, 22];

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => Element} */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * A round number that is at least `most`, and whose half is whole.
 * @type {(most: number) => number}
 */
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return 2 * unit * Math.max(1, Math.ceil(most / unit / 2));
}

/**
 * A null value leaves a gap.
 * @param {string} title
 * @param {number[]} times in seconds since 1970
 * @param {Record<string, (number | null)[]>} series
 * @param {(value: number) => string} format
 * @returns {HTMLElement}
 */
export function plot(title, times, series, format) {
  const legend = Object.keys(series).map((name, index) => make("span", { className: `series-${index}` }, `— ${name}`));
  const heading = make("h2", {}, title, ...legend);
  if (times.length < 2) return box("card", heading, aside("The first points come within 10 s."));

  const [first, last] = [times[0], times[times.length - 1]];
  const top = ceiling(Math.max(...Object.values(series).flat().map(Number)));
  const x = (/** @type {number} */ time) => LEFT + ((time - first) / (last - first || 1)) * (WIDTH - LEFT - RIGHT);
  const y = (/** @type {number} */ value) => TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM);

  const levels = [0, top / 2, top].flatMap((value) => [
    shape("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
    shape("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const clocks = Object.entries({ start: first, middle: (first + last) / 2, end: last }).map(([anchor, time]) =>
    shape("text", { x: x(time), y: HEIGHT - 4, "text-anchor": anchor }, new Date(time * 1000).toLocaleTimeString("en-GB")),
  );
  const lines = Object.values(series).map((values, index) => {
    const steps = values.map((value, at) =>
      value === null ? "" : `${(values[at - 1] ?? null) === null ? "M" : "L"}${x(times[at])} ${y(value)}`,
    );
    return shape("path", { class: `series-${index}`, d: steps.join("") });
  });
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title };
  return box("card", heading, shape("svg", frame, ...levels, ...clocks, ...lines));
}
