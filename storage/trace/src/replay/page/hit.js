// Finds what a click means.

/**
 * What lies at a point of the canvas, the likeliest first.
 * @param {number} x
 * @param {number} y
 * @returns {Thing[]}
 */
function thingsAt(x, y) {
  if (y > view.box.bottom) return [];
  if (x < GUTTER_PX) {
    const lane = lanesInSight().findLast(({ top }) => view.y.px(top) <= y);
    return lane && y > STRIPS_PX ? [{ lane }] : [];
  }
  const hits = [];
  for (const mark of plot.marks) {
    const across = Math.abs(momentPx(mark.x) - x);
    const distance = Math.min(...markHeights(mark).map((px) => Math.hypot(across, px - y)));
    if (distance <= 8) hits.push([distance - 8, thingOfMark(mark)]);
    else if (across <= 2 && mark.lane === null && y > STRIPS_PX) hits.push([10 + across, { mark }]);
  }
  for (const batch of Math.abs(y - COMMITS_PX) <= 9 ? plot.batches : []) {
    const distance = Math.abs(momentPx(batch.x) - x);
    if (distance <= 4) hits.push([distance, { batch }]);
  }
  for (const lane of y > STRIPS_PX ? lanesInSight() : []) {
    if (view.y.px(lane.top) > y + 5 || view.y.px(lane.top + lane.height) < y - 5) continue;
    for (const chunk of lane.chunks) {
      const { left, top, right, bottom } = chunkBox(lane, chunk);
      const distance = Math.max(left - x, x - right, top - y, y - bottom, 0);
      // A change wins over the chunk that it lies on only if it is hit squarely.
      if (distance <= 3) hits.push([(isCrowded() ? -1 : dotRadius()) + distance, { lane, chunk }]);
    }
    lane.changes.x.forEach((moment, change) => {
      const across = momentPx(moment) - x;
      if (Math.abs(across) > 5) return;
      const distance = Math.hypot(across, keyPx(lane, lane.changes.key[change]) - y);
      if (distance <= 5) hits.push([distance, { lane, change }]);
    });
  }
  return hits.sort(([one], [other]) => one - other).map(([, thing]) => thing);
}
