// Finds rows and tables, and what happened to a row.

/** @typedef {{thing: Thing, text: string, step?: number}} Line */

/**
 * Matches the line of a key, which may be written with or without its brackets and quotes.
 * @param {string} text
 * @returns {RegExp}
 */
function keyPattern(text) {
  const literal = (label) => label.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
  const either = (value) => `(?:${literal(value)}|${literal(JSON.stringify(value))})`;
  const format = (token) => {
    try {
      // A number is not parsed, since a BIGINT would be rounded.
      return either(token.startsWith('"') ? JSON.parse(token) : token);
    } catch {
      return either(token);
    }
  };
  const tokens = text.replace(/^\[(.*)\]$/s, '$1').match(/\s*"(?:[^"\\]|\\.)*"\s*|[^,]+/gs) ?? [];
  const values = tokens.map((token) => format(token.trim())).join(',');
  return new RegExp(`(?:^|\\n)(${values}|${either(text)})\\n`);
}

/**
 * @param {Lane} lane
 * @param {RegExp} pattern
 * @returns {Thing[]}
 */
function rowsIn(lane, pattern) {
  const match = pattern.exec(lane.keys);
  return match ? [{ lane, row: lane.keyLabels.indexOf(match[1]) }] : [];
}

/**
 * Names and keys may both hold colons, so each reading of the text is tried.
 * @param {string} text `table:key`, a key, or some of a table's name.
 * @returns {Thing[]}
 */
function find(text) {
  const named = lanes.flatMap((lane) => {
    const name = [lane.name, lane.table].find((name) => text.startsWith(`${name}:`));
    return name === undefined ? [] : rowsIn(lane, keyPattern(text.slice(name.length + 1).trim()));
  });
  if (named.length) return named;
  const pattern = keyPattern(text);
  const rows = lanes.flatMap((lane) => rowsIn(lane, pattern));
  let tables = lanes.filter((lane) => lane.name === text || lane.table === text);
  if (!rows.length && !tables.length) {
    tables = lanes.filter((lane) => lane.name.toLowerCase().includes(text.toLowerCase()));
  }
  return [...rows, ...tables.map((lane) => ({ lane }))];
}

/**
 * @param {Lane} lane
 * @param {Chunk} chunk
 * @param {number} key
 * @returns {Line[]}
 */
function chunkHistory(lane, chunk, key) {
  const { number, low, high, end, discarded } = chunk;
  const line = (x, text) => (x === null ? [] : [{ thing: { lane, chunk }, step: steps[x], text: text() }]);
  const mark = chunk.inherited ? 'from before the recording' : position(low);
  const verb = finds(chunk, key) ? 'finds' : 'does not find';
  const fate = () => (discarded ? `discarded, since ${discarded}` : `merged at ${position(end)}`);
  return [
    ...line(low, () => `Chunk ${number} covers the row. Its low mark is ${mark}.`),
    ...line(high, () => `The SELECT of chunk ${number} ${verb} the row. The high mark is ${position(high)}.`),
    ...line(end, () => `Chunk ${number} is ${fate()}.`),
  ];
}

/**
 * All that bears on a row, by step. A line's text is empty if its thing's own will do.
 * @param {Lane} lane
 * @param {number} key
 * @returns {Line[]}
 */
function historyOf(lane, key) {
  const changes = [];
  lane.changes.key.forEach((other, change) => other === key && changes.push({ lane, change }));
  // A key that no chunk and no tail has held is placed by its value alone, which cannot say which chunk covers it.
  const isPlaced =
    lane.chunks.some((chunk) => finds(chunk, key) || chunk.from === key) ||
    changes.some((change) => ['tail', 'overlaid'].includes(kindOf(change)));
  const chunks = lane.chunks.filter((chunk) => finds(chunk, key) || (isPlaced && covers(chunk, key)));
  const emitted = [
    ...changes.filter((change) => kindOf(change) === 'emitted').map(xOf),
    ...chunks.filter((chunk) => kindOf({ chunk }) === 'chunk').map((chunk) => chunk.end),
  ];
  const batches = [...new Set(emitted.map(batchAfter))].filter(Boolean).map((batch) => ({ batch }));
  const bearsOnIt = (thing) => (thing.lane ?? lane) === lane && (keyOf(thing) ?? key) === key;
  const marks = plot.marks.map(thingOfMark).filter(bearsOnIt);
  const lines = [...changes, ...batches, ...marks].map((thing) => ({ thing, step: steps[xOf(thing)], text: '' }));
  const ofChunks = chunks.flatMap((chunk) => chunkHistory(lane, chunk, key));
  return [...lines, ...ofChunks].sort((one, other) => one.step - other.step);
}
