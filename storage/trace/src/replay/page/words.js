// Says what a thing is.

/** @typedef {{title: string, text: string, facts: [string, ?string][]}} Account A fact with no value is left out. */

const DEED_WORDS = {
  insert: 'inserts the row',
  update: 'updates the row',
  delete: 'deletes the row',
  moveAway: 'gives the row another key, which is rewritten as a delete here',
  moveHere: 'gives another row this key, which is rewritten as an insert here',
  unknown: 'changes the table',
};

const FATE_WORDS = {
  emitted: 'The change is emitted.',
  tail: 'Its range is not copied yet, so the change waits in the tail.',
  overlaid: 'Its chunk is in flight, so the change is merged into that.',
  undecoded: "The table's turn has not come, so the change is passed over undecoded.",
};

const FAULT_WORDS = { insert: 'lacks the row', delete: 'has the row, though the source does not' };

/**
 * @param {number} number
 * @param {string} noun
 * @returns {string}
 */
function count(number, noun) {
  return `${number.toLocaleString('en')} ${noun}${number === 1 ? '' : 's'}`;
}

/**
 * @param {number} x
 * @returns {string}
 */
function position(x) {
  const { name } = fileAt(x);
  return name ? `${name}:${offsets[x]}` : 'before the first run';
}

/**
 * @param {?number} x
 * @returns {?string}
 */
function positionAndStep(x) {
  return x === null ? null : `${position(x)}, step\u00a0${steps[x]}`;
}

/**
 * @param {number} x
 * @returns {[string, ?string][]}
 */
function circumstances(x) {
  const [, seconds] = plot.times[countWhile(plot.times, ([step]) => step <= steps[x]) - 1] ?? [];
  const time = new Date(seconds * 1000).toJSON()?.replace('.000', '');
  return [['server', fileAt(x).server || null], ['time', time]];
}

/**
 * @param {Lane} lane
 * @param {number} key
 * @returns {string}
 */
function rowName(lane, key) {
  return `${lane.name}:[${lane.keyLabels[key]}]`;
}

/**
 * @param {Batch} batch
 * @returns {string}
 */
function outcomeOf({ outcome }) {
  if (!outcome) return 'not confirmed within the recording';
  return outcome[1] ? `committed by step ${outcome[0]}` : `never committed, as step ${outcome[0]} shows`;
}

/**
 * @param {number} x
 * @returns {string}
 */
function delivery(x) {
  const batch = batchAfter(x);
  return batch ? `${batch.number}, ${outcomeOf(batch)}` : 'none that the recording shows';
}

/**
 * @param {Lane} lane
 * @param {Chunk} chunk
 * @returns {Account}
 */
function accountOfChunk(lane, chunk) {
  const { number, from, to, low, high, end, rows, discarded } = chunk;
  const [lower, upper] = [from, to].map((key) => (key === null ? '' : `[${lane.keyLabels[key]}]`));
  const keys = [lower && `from ${lower}`, upper && `below ${upper}`].join(' ').trim() || 'all';
  const isMerged = kindOf({ chunk }) === 'chunk';
  let text = 'It is still in flight when the recording ends.';
  if (discarded) text = `It is discarded, since ${discarded}.`;
  if (isMerged) text = 'It is merged once the stream has passed its high mark.';
  return {
    title: `Chunk ${number} of ${lane.name}`,
    text,
    facts: [
      ['keys', keys],
      ['rows read', rows?.toLocaleString('en')],
      ['low mark', chunk.inherited ? 'from before the recording' : positionAndStep(low)],
      ['high mark', positionAndStep(high)],
      [discarded ? 'discarded' : 'merged', positionAndStep(end)],
      ['laid over it', isMerged ? count(overlayOf(lane, chunk), 'change') : null],
      ['batch', isMerged ? delivery(end) : null],
      ...circumstances(low),
    ],
  };
}

/**
 * How many changes to a chunk's keys its run has streamed between its low mark and its merge.
 * @param {Lane} lane
 * @param {Chunk} chunk
 * @returns {number}
 */
function overlayOf({ changes }, chunk) {
  const begun = breaks[countWhile(breaks, (step) => step <= steps[chunk.low]) - 1] ?? 0;
  const isOverlaid = (x, change) =>
    x > chunk.low && steps[x] > begun && steps[x] < steps[chunk.end] && position(x) !== position(chunk.low) &&
    ['tail', 'overlaid'].includes(FATES[changes.fate[change]]) && covers(chunk, changes.key[change]);
  return changes.x.filter(isOverlaid).length;
}

/**
 * @param {Lane} lane
 * @param {number} change
 * @returns {Account}
 */
function accountOfChange(lane, change) {
  const { changes } = lane;
  const [x, key] = [changes.x[change], changes.key[change]];
  const [deed, fate] = [DEEDS[changes.deed[change]], FATES[changes.fate[change]]];
  const [before, after] = changes.rows[change] ?? [];
  const isRepair = fate === 'correction';
  return {
    title: `${isRepair ? 'Correction of' : 'Change to'} ${key === null ? lane.name : rowName(lane, key)}`,
    text: isRepair
      ? `A repair finds that the sink ${FAULT_WORDS[deed] ?? 'has the row wrong'}, and corrects it.`
      : `A transaction ${DEED_WORDS[deed]}. ${FATE_WORDS[fate]}`,
    facts: [
      ['position', positionAndStep(x)],
      [isRepair ? 'sink' : 'before', before],
      [isRepair ? 'source' : 'after', after],
      ['batch', fate === 'emitted' ? delivery(x) : null],
      ...circumstances(x),
    ],
  };
}

/**
 * @param {Thing} thing
 * @returns {Account}
 */
function accountOf({ lane, chunk, change, batch, mark, row }) {
  if (chunk) return accountOfChunk(lane, chunk);
  if (change !== undefined) return accountOfChange(lane, change);
  if (row !== undefined) return { title: `Row ${rowName(lane, row)}`, text: '', facts: [] };
  if (batch) {
    return {
      title: `Batch ${batch.number} of run ${batch.epoch}`,
      text: `Batch ${batch.number}, with ${count(batch.rows, 'row')}, is ${outcomeOf(batch)}.`,
      facts: [['sealed', positionAndStep(batch.x)], ...circumstances(batch.x)],
    };
  }
  if (mark) {
    return {
      title: STYLES[mark.kind].label,
      text: `${mark.text[0].toUpperCase()}${mark.text.slice(1)}.`,
      facts: [
        ['table', lane?.name],
        ['position', positionAndStep(mark.x)],
        ...circumstances(mark.x),
        ['advice', mark.advice],
      ],
    };
  }
  const lists = { key: lane.keyLabels, chunk: lane.chunks, change: lane.changes.x };
  const sizes = Object.entries(lists).map(([noun, list]) => count(list.length, noun));
  return { title: `Table ${lane.name}`, text: `The recording shows ${sizes.join(', ')}.`, facts: [] };
}
