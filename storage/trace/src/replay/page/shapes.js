// How each kind of thing looks, on the timeline and in the legend.

/** @type {Object<string, {label: string, shape: string, colour: string}>} A colour names a variable of the CSS. */
const STYLES = {
  chunk: { label: 'Chunk: low mark to high mark', shape: 'block', colour: 'chunk' },
  waiting: { label: 'Wait, then merge', shape: 'merge', colour: 'waiting' },
  discarded: { label: 'Discarded chunk', shape: 'dashed', colour: 'discarded' },
  flight: { label: 'Chunk in flight', shape: 'dashed', colour: 'flight' },
  snapshot: { label: 'Snapshot', shape: 'square', colour: 'merge' },
  emitted: { label: 'Change emitted', shape: 'dot', colour: 'emitted' },
  overlaid: { label: 'Change merged into a chunk', shape: 'dot', colour: 'overlaid' },
  tail: { label: 'Change in the tail', shape: 'dot', colour: 'tail' },
  undecoded: { label: 'Change passed over', shape: 'dash', colour: 'tail' },
  correction: { label: 'Correction', shape: 'plus', colour: 'correction' },
  commit: { label: 'Commit', shape: 'tick', colour: 'commit' },
  uncommitted: { label: 'Batch not confirmed', shape: 'tick', colour: 'discarded' },
  run: { label: 'Run starts', shape: 'play', colour: 'run' },
  stop: { label: 'Job stops', shape: 'square', colour: 'run' },
  crash: { label: 'Crash', shape: 'cross', colour: 'crash' },
  outage: { label: 'Outage', shape: 'pause', colour: 'outage' },
  gap: { label: 'Gap in the recording', shape: 'pause', colour: 'flight' },
  ddl: { label: 'DDL', shape: 'diamond', colour: 'ddl' },
  breach: { label: 'Broken invariant', shape: 'ring', colour: 'breach' },
  divergence: { label: 'Replay differs', shape: 'diamond', colour: 'breach' },
  error: { label: 'Error', shape: 'triangle', colour: 'error' },
  chosen: { label: 'Row found', shape: 'dash', colour: 'chosen' },
};

/** Corners around the middle, as x and y in turn. */
const POLYGONS = {
  play: [-4, -6, 6, 0, -4, 6],
  diamond: [0, -6, 6, 0, 0, 6, -6, 0],
  triangle: [0, -6, 7, 6, -7, 6],
  square: [-4, -4, 4, -4, 4, 4, -4, 4],
  block: [-8, -5, 8, -5, 8, 5, -8, 5],
  tick: [-1, -6, 1, -6, 1, 6, -1, 6],
  dash: [-3, -1, 3, -1, 3, 1, -3, 1],
};

/** Strokes around the middle, each as two points. */
const STROKES = {
  cross: [[-5, -5, 5, 5], [-5, 5, 5, -5]],
  plus: [[-5, 0, 5, 0], [0, -5, 0, 5]],
  pause: [[-2.5, -6, -2.5, 6], [2.5, -6, 2.5, 6]],
};

/** @type {Map<string, string>} */
const palette = new Map();

/**
 * @param {string} name
 * @returns {string}
 */
function colour(name) {
  if (!palette.has(name)) palette.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`));
  return palette.get(name);
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} kind
 * @param {number} x
 * @param {number} y
 * @param {number} [radius] That of a dot.
 */
function drawSign(pen, kind, x, y, radius = 3) {
  const { shape } = STYLES[kind];
  pen.fillStyle = pen.strokeStyle = colour(STYLES[kind].colour);
  pen.beginPath();
  if (shape === 'dot') {
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
  } else if (shape in POLYGONS) {
    const corners = POLYGONS[shape];
    for (let at = 0; at < corners.length; at += 2) pen.lineTo(x + corners[at], y + corners[at + 1]);
    pen.fill();
  } else if (shape === 'dashed') {
    drawDashed(pen, { left: x - 7.5, top: y - 4.5, right: x + 7.5, bottom: y + 4.5 }, kind);
  } else if (shape === 'merge') {
    pen.fillRect(x - 8, y - 5, 16, 10);
    pen.fillStyle = colour('merge');
    pen.fillRect(x + 6, y - 5, 2, 10);
  } else {
    if (shape === 'ring') pen.arc(x, y, 5, 0, 2 * Math.PI);
    for (const [x1, y1, x2, y2] of STROKES[shape] ?? []) {
      pen.moveTo(x + x1, y + y1);
      pen.lineTo(x + x2, y + y2);
    }
    pen.lineWidth = 3;
    pen.stroke();
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Box} box
 * @param {string} kind
 */
function drawDashed(pen, { left, top, right, bottom }, kind) {
  pen.save();
  pen.fillStyle = pen.strokeStyle = colour(STYLES[kind].colour);
  pen.lineWidth = 1;
  pen.setLineDash([3, 2]);
  pen.strokeRect(left, top, right - left, bottom - top);
  pen.globalAlpha = 0.2;
  pen.fillRect(left, top, right - left, bottom - top);
  pen.restore();
}

/**
 * Gives a canvas this size in CSS pixels, and clears it.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 * @returns {CanvasRenderingContext2D}
 */
function freshPen(canvas, width, height) {
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio].map(Math.round);
  const pen = canvas.getContext('2d');
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

/**
 * @param {string} kind
 * @returns {HTMLCanvasElement}
 */
function swatch(kind) {
  const canvas = Object.assign(document.createElement('canvas'), { className: 'swatch' });
  drawSign(freshPen(canvas, 18, 16), kind, 9, 8);
  return canvas;
}
