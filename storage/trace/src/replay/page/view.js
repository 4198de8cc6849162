// Which part of the plot is in sight, and where things lie on the canvas.

/** @typedef {{left: number, top: number, right: number, bottom: number}} Box In CSS pixels. */

const GUTTER_PX = 168;
const AXIS_PX = 40;
/** The middles of the two strips above the lanes, and their lower edge. */
const MARKS_PX = 14;
const COMMITS_PX = 35;
const STRIPS_PX = 44;
const CHUNK_MIN_PX = { width: 5, height: 2 };
const LANE_MIN_PX = 18;

/** One direction: a stretch of the plot, laid over a stretch of the canvas. */
class Scale {
  /**
   * @param {number} size The whole plot's.
   * @param {number} least The smallest stretch that can be shown.
   */
  constructor(size, least) {
    Object.assign(this, { size, least: Math.min(least, size), from: 0, span: size, startPx: 0, lengthPx: 1 });
  }

  /**
   * @param {number} at
   * @returns {number}
   */
  px(at) {
    return this.startPx + ((at - this.from) / this.span) * this.lengthPx;
  }

  /**
   * @param {number} px
   * @returns {number}
   */
  at(px) {
    return this.from + ((px - this.startPx) / this.lengthPx) * this.span;
  }

  /**
   * @param {number} middle
   * @param {number} [span]
   */
  show(middle, span = this.span) {
    this.span = clamp(span, this.least, this.size);
    this.from = clamp(middle - this.span / 2, 0, this.size - this.span);
  }

  /** @param {number} px */
  pan(px) {
    this.show(this.at(this.startPx + this.lengthPx / 2 - px));
  }

  /**
   * @param {number} factor
   * @param {number} [px] What is here stays here.
   */
  zoom(factor, px = this.startPx + this.lengthPx / 2) {
    const [fixed, span] = [this.at(px), clamp(this.span / factor, this.least, this.size)];
    this.show(fixed + span * (0.5 - (px - this.startPx) / this.lengthPx), span);
  }
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 * @returns {number}
 */
function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

const view = {
  x: new Scale(Math.max(steps.length, 1), 8),
  y: new Scale(lanesHeight || 1, lanes.reduce((least, lane) => Math.min(least, 6 * keyHeight(lane)), 1)),
  /** @type {Box} That of the lanes. */
  box: { left: GUTTER_PX, top: STRIPS_PX, right: 0, bottom: 0 },
  /** @type {?Thing} */
  chosen: null,
  /** @type {?Thing} The row that was last found. It stays marked while its events are looked at. */
  row: null,
};

/**
 * @param {number} width
 * @param {number} height
 */
function resize(width, height) {
  Object.assign(view.box, { right: width, bottom: height - AXIS_PX });
  Object.assign(view.x, { startPx: GUTTER_PX + 10, lengthPx: Math.max(width - GUTTER_PX - 20, 1) });
  Object.assign(view.y, { startPx: STRIPS_PX, lengthPx: Math.max(height - STRIPS_PX - AXIS_PX, 1) });
}

/**
 * @param {Lane} lane
 * @returns {number}
 */
function keyHeight(lane) {
  return (lane.height - 0.3) / Math.max(lane.keyLabels.length, 1);
}

/**
 * The upper edge of a key's place.
 * @param {Lane} lane
 * @param {number} key
 * @returns {number}
 */
function keyY(lane, key) {
  return lane.top + 0.15 + key * keyHeight(lane);
}

/**
 * The middle of a key's place. What has no key goes along the top of the lane.
 * @param {Lane} lane
 * @param {?number} key
 * @returns {number}
 */
function keyPx(lane, key) {
  if (key !== null) return view.y.px(keyY(lane, key + 0.5));
  return view.y.px(lane.top + (lane.keyLabels.length ? 0.1 : 0.5));
}

/**
 * @param {number} x
 * @returns {number}
 */
function momentPx(x) {
  return view.x.px(x + 0.5);
}

/**
 * A chunk's first and last moment, and its upper and lower edge.
 * @param {Lane} lane
 * @param {Chunk} chunk
 * @returns {number[]}
 */
function chunkExtent(lane, { low, high, end, from, to }) {
  const last = Math.max(low, high ?? low, end ?? steps.length - 1);
  return [low, last, keyY(lane, from ?? 0), keyY(lane, to ?? Math.max(lane.keyLabels.length, 1))];
}

/**
 * It is never too small to see.
 * @param {Lane} lane
 * @param {Chunk} chunk
 * @returns {Box}
 */
function chunkBox(lane, chunk) {
  const [first, last, upper, lower] = chunkExtent(lane, chunk);
  const [right, top] = [momentPx(last), view.y.px(upper)];
  const left = Math.min(momentPx(first), right - CHUNK_MIN_PX.width);
  return { left, top, right, bottom: Math.max(view.y.px(lower), top + CHUNK_MIN_PX.height) };
}

/** @returns {Lane[]} */
function lanesInSight() {
  const { from, span } = view.y;
  const first = countWhile(lanes, (lane) => lane.top + lane.height <= from);
  return lanes.slice(first, countWhile(lanes, (lane) => lane.top < from + span));
}

/**
 * Where a mark's sign is: in the strip, and in its lane if it has one.
 * @param {Mark} mark
 * @returns {number[]}
 */
function markHeights({ lane: place, key }) {
  const lane = plot.lanes[place];
  if (!lane) return [MARKS_PX];
  const px = key === null ? view.y.px(lane.top + lane.height / 2) : keyPx(lane, key);
  return px > view.box.top && px < view.box.bottom ? [MARKS_PX, px] : [MARKS_PX];
}

/**
 * Changes grow as fewer of them are in sight.
 * @returns {number}
 */
function dotRadius() {
  return clamp(2.5 * Math.sqrt(view.x.lengthPx / view.x.span), 1, 3);
}

/**
 * Whether so many changes are in sight that they would hide the chunks, which then lie on top.
 * @returns {boolean}
 */
function isCrowded() {
  return dotRadius() === 1;
}

/**
 * Moves a thing into sight.
 * @param {Thing} thing
 * @param {boolean} isClose Whether to zoom in on it too.
 */
function reveal(thing, isClose) {
  const [{ lane, chunk }, x, key] = [thing, xOf(thing), keyOf(thing)];
  const show = (scale, from, to, span) => {
    if (isClose) scale.show((from + to) / 2, span);
    else if (to < scale.from || from > scale.from + scale.span) scale.show((from + to) / 2);
  };
  if (chunk) {
    const [first, last, upper, lower] = chunkExtent(lane, chunk);
    show(view.x, first, last + 1, 3 * (last + 1 - first));
    show(view.y, upper, lower, 4 * (lower - upper));
    return;
  }
  if (x === null) view.x.show(0, Infinity);
  else show(view.x, x + 0.5, x + 0.5, 80);
  if (key !== null) show(view.y, keyY(lane, key + 0.5), keyY(lane, key + 0.5), 40 * keyHeight(lane));
  else if (lane) show(view.y, lane.top, lane.top + lane.height, lane.height);
}
