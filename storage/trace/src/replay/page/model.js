// The plot that the replay has made, and what follows from it.
//
// An `x` is a moment's place from the left, and a `key` is a key's place from the top of its lane.

/**
 * @typedef {object} Chunk
 * @property {number} number
 * @property {?number} from
 * @property {?number} to
 * @property {number} low
 * @property {boolean} inherited Whether its real low mark lies before the trace.
 * @property {?number} high
 * @property {?number} end Where it was merged or discarded.
 * @property {?string} discarded Why.
 * @property {?number} rows
 * @property {number[][]} found Runs of the keys that its SELECT found.
 *
 * @typedef {{x: number[], key: (?number)[], deed: number[], fate: number[], rows: Object<number, string[]>}} Changes
 *
 * @typedef {object} Lane
 * @property {string} name
 * @property {string} table The name without its database.
 * @property {string} keys One on each line.
 * @property {Chunk[]} chunks
 * @property {Changes} changes
 * @property {string[]} keyLabels The lines of `keys`.
 * @property {number} top Where it begins, in the units of `view.y`.
 * @property {number} height
 *
 * @typedef {{x: number, epoch: number, number: number, rows: number, outcome: ?[number, boolean]}} Batch
 * @typedef {{kind: string, x: number, text: string, advice: ?string, lane: ?number, key: ?number}} Mark
 *
 * @typedef {object} Thing What can be chosen: a chunk, a change, a batch, a mark, a row or a table.
 * @property {Lane} [lane]
 * @property {Chunk} [chunk]
 * @property {number} [change] Its place in the lane's changes.
 * @property {Batch} [batch]
 * @property {Mark} [mark]
 * @property {number} [row] Its key.
 */

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  return document.getElementById(id);
}

const plot = JSON.parse(byId('data').textContent);
const { files, offsets, steps } = plot.ruler;

// As in `lane.rs`.
const DEEDS = ['insert', 'update', 'delete', 'moveAway', 'moveHere', 'unknown'];
const FATES = ['emitted', 'tail', 'overlaid', 'undecoded', 'correction'];

/**
 * @param {Lane} lane
 * @returns {boolean}
 */
function isIdle(lane) {
  return lane.keyLabels.length === 0 && lane.changes.x.length === 0;
}

for (const lane of plot.lanes) lane.keyLabels = lane.keys.split('\n').slice(0, -1);

/** @type {Lane[]} From the top. Tables that show no row come last, so that thousands of them hide nothing. */
const lanes = [...plot.lanes.filter((lane) => !isIdle(lane)), ...plot.lanes.filter(isIdle)];
let lanesHeight = 0;
for (const lane of lanes) {
  lane.top = lanesHeight;
  lane.height = 1 + Math.log10(1 + lane.keyLabels.length) ** 2;
  lanesHeight += lane.height;
}

/** The steps after which a run's output reaches no batch that the trace shows. */
const breaks = plot.marks.filter(({ kind }) => ['run', 'gap'].includes(kind)).map(({ x }) => steps[x]);

/**
 * How many items at the start of a list pass a test that all later ones fail.
 * @template T
 * @param {T[]} list
 * @param {(item: T) => boolean} passes
 * @returns {number}
 */
function countWhile(list, passes) {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(list[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * @param {number} x
 * @returns {{x: number, name: string, server: string}}
 */
function fileAt(x) {
  return files[countWhile(files, (file) => file.x <= x) - 1];
}

/**
 * The batch that carries what the machine emitted at this moment, if its run sealed one.
 * @param {number} x
 * @returns {?Batch}
 */
function batchAfter(x) {
  const end = breaks[countWhile(breaks, (step) => step <= steps[x])] ?? Infinity;
  for (let place = countWhile(plot.batches, (batch) => steps[batch.x] <= steps[x]); ; place++) {
    const batch = plot.batches[place];
    if (!batch || steps[batch.x] > end) return null;
    if (batch.x > x) return batch;
  }
}

/**
 * @param {Chunk} chunk
 * @param {number} key
 * @returns {boolean}
 */
function covers(chunk, key) {
  return (chunk.from ?? 0) <= key && key < (chunk.to ?? Infinity);
}

/**
 * @param {Chunk} chunk
 * @param {number} key
 * @returns {boolean}
 */
function finds(chunk, key) {
  return chunk.found.some(([first, end]) => first <= key && key < end);
}

/**
 * @param {Mark} mark
 * @returns {Thing}
 */
function thingOfMark(mark) {
  return { mark, lane: plot.lanes[mark.lane] };
}

/**
 * The key of the one row that it is about, if any.
 * @param {Thing} thing
 * @returns {?number}
 */
function keyOf({ lane, change, mark, row }) {
  return row ?? mark?.key ?? lane?.changes.key[change] ?? null;
}

/**
 * The moment at which it begins, unless it is a row or a table.
 * @param {Thing} thing
 * @returns {?number}
 */
function xOf({ lane, chunk, change, batch, mark }) {
  return chunk?.low ?? batch?.x ?? mark?.x ?? lane.changes.x[change] ?? null;
}

/**
 * Its entry in `STYLES`.
 * @param {Thing} thing
 * @returns {string}
 */
function kindOf({ lane, chunk, change, batch, mark }) {
  if (chunk) return chunk.discarded ? 'discarded' : chunk.end === null ? 'flight' : 'chunk';
  if (batch) return batch.outcome?.[1] ? 'commit' : 'uncommitted';
  return mark?.kind ?? FATES[lane.changes.fate[change]] ?? 'chosen';
}
