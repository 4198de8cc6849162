// Draws the data. What would fall on a spot that already has its like is left out, which bounds the cost.

const timeline = /** @type {HTMLCanvasElement} */ (byId('timeline'));

/**
 * Makes a test that passes once for each kind at each spot of the canvas, and never outside it.
 * @param {number} spotPx
 * @returns {(x: number, y: number, kind: number) => boolean}
 */
function oncePerSpot(spotPx) {
  const [columns, rows] = [view.box.right, view.box.bottom].map((px) => Math.max(Math.ceil(px / spotPx), 0));
  const taken = new Uint32Array(columns * rows);
  return (x, y, kind) => {
    if (x < GUTTER_PX - 8 || x >= view.box.right || y < 0 || y >= view.box.bottom) return false;
    const spot = Math.floor(y / spotPx) * columns + Math.floor(x / spotPx);
    return taken[spot] !== (taken[spot] |= 1 << kind);
  };
}

/**
 * A box cut to just beyond the lanes, since a canvas is slow to dash a line of millions of pixels.
 * @param {Box} box
 * @returns {Box}
 */
function trimmed({ left, top, right, bottom }) {
  const across = (px) => clamp(px, view.box.left - 9, view.box.right + 9);
  const down = (px) => clamp(px, view.box.top - 9, view.box.bottom + 9);
  return { left: across(left), top: down(top), right: across(right), bottom: down(bottom) };
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Lane} lane
 * @param {Chunk} chunk
 */
function drawChunk(pen, lane, chunk) {
  const [box, kind] = [trimmed(chunkBox(lane, chunk)), kindOf({ chunk })];
  const { left, top, right, bottom } = box;
  if (left === right || top === bottom) return;
  if (kind !== 'chunk') return drawDashed(pen, box, kind);
  const high = clamp(momentPx(chunk.high ?? chunk.low), Math.min(left + 3, right), right);
  const height = bottom - top - (bottom - top > 5 ? 1 : 0);
  for (const [name, from, to] of [['chunk', left, high], ['waiting', high, right], ['merge', right - 2, right]]) {
    pen.fillStyle = colour(name);
    pen.fillRect(from, top, to - from, height);
  }
}

/**
 * @param {Lane[]} shown
 * @returns {Object<string, number[]>} For each fate, where its changes are to be drawn, as x and y in turn.
 */
function spotsOfChanges(shown) {
  const [isFirst, spots] = [oncePerSpot(2), FATES.map(() => [])];
  for (const lane of shown) {
    const { x: moments, key: keys, fate: fates } = lane.changes;
    for (let change = 0; change < moments.length; change++) {
      const x = momentPx(moments[change]);
      const y = keyPx(lane, keys[change]);
      if (isFirst(x, y, fates[change])) spots[fates[change]].push(x, y);
    }
  }
  return Object.fromEntries(FATES.map((fate, place) => [fate, spots[place]]));
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} kind
 * @param {number[]} spots
 */
function drawChanges(pen, kind, spots) {
  const [radius, isSpeck] = [dotRadius(), isCrowded() && STYLES[kind].shape === 'dot'];
  pen.fillStyle = colour(STYLES[kind].colour);
  for (let at = 0; at < spots.length; at += 2) {
    if (isSpeck) pen.fillRect(spots[at] - 0.75, spots[at + 1] - 0.75, 1.5, 1.5);
    else drawSign(pen, kind, spots[at], spots[at + 1], radius);
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Lane[]} shown
 */
function drawRows(pen, shown) {
  const [spots, { row }] = [spotsOfChanges(shown), view];
  const common = ['undecoded', 'tail', 'emitted', 'overlaid'];
  const [under, over] = isCrowded() ? [common, []] : [[], common];
  for (const kind of under) drawChanges(pen, kind, spots[kind]);
  for (const lane of shown) for (const chunk of lane.chunks) drawChunk(pen, lane, chunk);
  pen.fillStyle = colour('chosen');
  if (row) pen.fillRect(0, Math.round(keyPx(row.lane, row.row)) - 1, view.box.right, 2);
  for (const kind of [...over, 'correction']) drawChanges(pen, kind, spots[kind]);
}

/** @param {CanvasRenderingContext2D} pen */
function drawBatches(pen) {
  const isFirst = oncePerSpot(3);
  for (const kind of ['commit', 'uncommitted']) {
    for (const batch of plot.batches) {
      const x = Math.round(momentPx(batch.x));
      if (kindOf({ batch }) !== kind || !isFirst(x, COMMITS_PX, Number(kind === 'commit'))) continue;
      drawSign(pen, kind, x, COMMITS_PX);
    }
  }
}

/** @param {CanvasRenderingContext2D} pen */
function drawMarks(pen) {
  const isFirst = oncePerSpot(3);
  // The graver kinds come later in the list, and so lie on top.
  Object.keys(STYLES).forEach((kind, rank) => {
    for (const mark of plot.marks.filter((mark) => mark.kind === kind)) {
      const x = Math.round(momentPx(mark.x));
      for (const y of markHeights(mark).filter((y) => isFirst(x, y, rank))) {
        drawSign(pen, kind, x, y);
        if (mark.lane === null) pen.fillRect(x, STRIPS_PX, 1, view.box.bottom - STRIPS_PX);
      }
    }
  });
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Thing} thing
 */
function drawChosen(pen, thing) {
  const { lane, chunk, batch, mark } = thing;
  const x = xOf(thing);
  if (x === null) return;
  pen.beginPath();
  if (chunk) {
    const { left, top, right, bottom } = trimmed(chunkBox(lane, chunk));
    pen.rect(left - 2, top - 2, right - left + 4, bottom - top + 4);
  } else {
    const y = batch ? COMMITS_PX : mark ? markHeights(mark).at(-1) : keyPx(lane, keyOf(thing));
    pen.arc(momentPx(x), y, 9, 0, 2 * Math.PI);
  }
  for (const [name, lineWidth] of [['chosen', 5], ['ink', 1.5]]) {
    Object.assign(pen, { strokeStyle: colour(name), lineWidth }).stroke();
  }
}

/** Draws everything, and says which positions are in sight. */
function draw() {
  const { clientWidth: width, clientHeight: height } = timeline;
  resize(width, height);
  const [pen, { chosen }] = [freshPen(timeline, width, height), view];
  const withStrips = { ...view.box, top: 0 };
  drawFrame(pen);
  within(pen, view.box, () => drawRows(pen, lanesInSight()));
  within(pen, withStrips, () => {
    drawBatches(pen);
    drawMarks(pen);
  });
  if (chosen) within(pen, chosen.batch || chosen.mark ? withStrips : view.box, () => drawChosen(pen, chosen));
  const last = Math.min(Math.ceil(view.x.from + view.x.span), steps.length) - 1;
  byId('range').textContent = last < 0 ? '' : `${position(Math.floor(view.x.from))} to ${position(last)}`;
}
