// Answers the pointer and the keyboard, and starts the page.

/** A pointer that moves less than this has clicked. */
const CLICK_SLOP_PX = 4;
const KEY_PAN_PX = 80;

/** @type {?{x: number, y: number}} Where the pointer that is down was last seen. */
let grip = null;
let hasDragged = false;

/**
 * @param {MouseEvent} event
 * @returns {{x: number, y: number}}
 */
function pointOf({ clientX, clientY }) {
  const { left, top } = timeline.getBoundingClientRect();
  return { x: clientX - left, y: clientY - top };
}

/** @param {number} factor */
function zoom(factor) {
  view.x.zoom(factor);
  view.y.zoom(factor);
  draw();
}

/**
 * @param {number} across
 * @param {number} down
 */
function pan(across, down) {
  view.x.pan(across);
  view.y.pan(down);
  draw();
}

/** @param {WheelEvent} event */
function onWheel(event) {
  event.preventDefault();
  const { x, y } = pointOf(event);
  const unitPx = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  // Shift turns the wheel sideways in most browsers.
  if (!event.shiftKey && Math.abs(event.deltaX) > Math.abs(event.deltaY)) return pan(-event.deltaX * unitPx, 0);
  const factor = Math.exp((-(event.deltaY || event.deltaX) * unitPx) / 400);
  if (!event.altKey && x > GUTTER_PX) view.x.zoom(factor, x);
  if (!event.shiftKey && y > view.box.top && y < view.box.bottom) view.y.zoom(factor, y);
  draw();
}

/** @param {PointerEvent} event */
function onMove(event) {
  if (!event.buttons) grip = null;
  if (!grip) return;
  const point = pointOf(event);
  const [across, down] = [point.x - grip.x, point.y - grip.y];
  hasDragged ||= Math.hypot(across, down) > CLICK_SLOP_PX;
  if (!hasDragged) return;
  grip = point;
  pan(across, down);
}

/** @param {MouseEvent} event */
function onClick(event) {
  if (hasDragged) return;
  const { x, y } = pointOf(event);
  const [first, ...others] = thingsAt(x, y);
  choose(first ?? view.row, choicesOf('Also here', others));
}

/** Shows every position and every table. */
function showAll() {
  view.x.show(0, Infinity);
  view.y.show(0, Infinity);
  draw();
}

const KEYS = new Map([
  ['ArrowLeft', () => pan(KEY_PAN_PX, 0)],
  ['ArrowRight', () => pan(-KEY_PAN_PX, 0)],
  ['ArrowUp', () => pan(0, KEY_PAN_PX)],
  ['ArrowDown', () => pan(0, -KEY_PAN_PX)],
  ['+', () => zoom(2)],
  ['=', () => zoom(2)],
  ['-', () => zoom(0.5)],
  ['0', showAll],
  ['Escape', () => choose(null)],
]);

timeline.addEventListener('wheel', onWheel, { passive: false });
timeline.addEventListener('pointerdown', (event) => ([grip, hasDragged] = [pointOf(event), false]));
addEventListener('pointermove', onMove);
addEventListener('pointerup', () => (grip = null));
timeline.addEventListener('click', onClick);
timeline.addEventListener('keydown', (event) => {
  if (!KEYS.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS.get(event.key)();
});
byId('in').addEventListener('click', () => zoom(2));
byId('out').addEventListener('click', () => zoom(0.5));
byId('fit').addEventListener('click', showAll);
byId('search').addEventListener('submit', (event) => {
  event.preventDefault();
  search(byId('query').value.trim());
});
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => {
  palette.clear();
  showSurroundings();
  showEvents();
  draw();
});

showSurroundings();
resize(timeline.clientWidth, timeline.clientHeight);
// With more tables than can be named at once, the page opens on the first of them.
if (lanes.length * LANE_MIN_PX > view.y.lengthPx) {
  const last = lanes[Math.floor(view.y.lengthPx / LANE_MIN_PX)];
  view.y.show(0, last.top);
}
choose(null);
new ResizeObserver(draw).observe(timeline);
