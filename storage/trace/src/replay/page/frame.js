// Draws what surrounds the data: the lanes with their names and keys, and the binlog's files and positions.

const FONT = '11px system-ui, sans-serif';
const TICK_GAP_PX = 110;
const KEY_GAP_PX = 44;

/**
 * Writes a text, cut to a width.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} width
 * @param {{align?: CanvasTextAlign, isStrong?: boolean}} [look]
 */
function write(pen, text, x, y, width, { align = 'left', isStrong = false } = {}) {
  Object.assign(pen, { font: isStrong ? `600 ${FONT}` : FONT, textAlign: align, textBaseline: 'middle' });
  pen.fillStyle = colour(isStrong ? 'ink' : 'faint');
  let shown = text.slice(0, 120);
  // Names tend to differ at their ends, so the middle goes.
  for (let half = shown.length >> 1; half > 0 && pen.measureText(shown).width > width; half--) {
    shown = `${text.slice(0, half)}…${text.slice(-half)}`;
  }
  pen.fillText(shown, x, y);
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Box} box
 * @param {() => void} draw
 */
function within(pen, { left, top, right, bottom }, draw) {
  pen.save();
  pen.beginPath();
  pen.rect(left, top, right - left, bottom - top);
  pen.clip();
  draw();
  pen.restore();
}

/** @param {CanvasRenderingContext2D} pen */
function drawLanes(pen) {
  let namedPx = -Infinity;
  for (const lane of lanesInSight()) {
    const top = Math.max(view.y.px(lane.top), view.box.top);
    const bottom = Math.min(view.y.px(lane.top + lane.height), view.box.bottom);
    pen.fillStyle = colour('rule');
    if (bottom - top >= 6) pen.fillRect(bottom - top >= 14 ? 0 : GUTTER_PX, Math.round(bottom), view.box.right, 1);
    const namePx = top + Math.min((bottom - top) / 2, 12);
    if (namePx - namedPx >= 14) {
      write(pen, lane.name, 8, namePx, GUTTER_PX - 14, { isStrong: true });
      namedPx = namePx;
    }
    let last = -1;
    for (let px = top + 32; px < bottom - 8; px += KEY_GAP_PX) {
      const key = Math.floor((view.y.at(px) - keyY(lane, 0)) / keyHeight(lane));
      const middle = keyPx(lane, key);
      if (key === last || !(key in lane.keyLabels) || middle < top + 24) continue;
      write(pen, lane.keyLabels[key], GUTTER_PX - 9, middle, GUTTER_PX - 20, { align: 'right' });
      pen.fillRect(GUTTER_PX - 5, Math.round(middle), 4, 1);
      last = key;
    }
  }
}

/** @param {CanvasRenderingContext2D} pen */
function drawPositions(pen) {
  const { top, right, bottom } = view.box;
  const isFailover = new Set(files.map((file) => file.server).filter(Boolean)).size > 1;
  files.forEach((file, place) => {
    const start = place ? view.x.px(file.x) : GUTTER_PX;
    const [left, end] = [Math.max(start, GUTTER_PX), Math.min(view.x.px(files[place + 1]?.x ?? Infinity), right)];
    if (end < left) return;
    const isNewServer = place > 0 && files[place - 1].server !== file.server;
    pen.fillStyle = colour(isNewServer ? 'ink' : 'rule');
    if (isNewServer || end - left > 8) pen.fillRect(Math.round(start), top, 1, bottom - top + AXIS_PX);
    const name = isFailover && file.name ? `${file.name} on ${file.server}` : file.name;
    if (end - left > 50) write(pen, name, left + 6, bottom + 29, end - left - 12, { isStrong: true });
  });
  const stride = 2 ** Math.max(0, Math.ceil(Math.log2((TICK_GAP_PX * view.x.span) / view.x.lengthPx)));
  const end = Math.min(view.x.from + view.x.span, steps.length);
  for (let x = Math.ceil(view.x.from / stride) * stride; x < end; x += stride) {
    if (!fileAt(x).name) continue;
    write(pen, String(offsets[x]), momentPx(x) + 4, bottom + 12, TICK_GAP_PX - 8);
    pen.fillRect(Math.round(momentPx(x)), bottom, 1, 12);
  }
}

/** @param {CanvasRenderingContext2D} pen */
function drawFrame(pen) {
  const { top, right, bottom } = view.box;
  pen.fillStyle = colour('shade');
  pen.fillRect(0, 0, GUTTER_PX, bottom);
  pen.fillRect(0, 0, right, top);
  pen.fillRect(0, bottom, right, AXIS_PX);
  within(pen, { ...view.box, left: 0 }, () => drawLanes(pen));
  within(pen, { ...view.box, bottom: bottom + AXIS_PX }, () => drawPositions(pen));
  const captions = { events: MARKS_PX, commits: COMMITS_PX, offset: bottom + 12, 'binlog file': bottom + 29 };
  for (const [caption, px] of Object.entries(captions)) {
    write(pen, caption, GUTTER_PX - 9, px, GUTTER_PX, { align: 'right' });
  }
  pen.fillStyle = colour('rule');
  pen.fillRect(0, top - 1, right, 1);
  pen.fillRect(0, bottom, right, 1);
  pen.fillRect(GUTTER_PX - 1, 0, 1, bottom + AXIS_PX);
  if (view.y.span < view.y.size) {
    const share = view.y.lengthPx / view.y.size;
    pen.fillStyle = colour('faint');
    pen.fillRect(0, Math.min(top + view.y.from * share, bottom - 8), 3, Math.max(view.y.span * share, 8));
  }
}
