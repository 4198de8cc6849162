// Fills in the text around the timeline. All of it goes in as text nodes, never as markup.

const LINES_AT_ONCE = 100;

const VERDICTS = {
  sound: 'The replay is exact',
  failed: 'The job failed',
  broken: 'An invariant is broken',
  differs: 'The replay differs',
};

/**
 * @param {string} tag
 * @param {object} properties
 * @param {...(Node|string)} children
 * @returns {HTMLElement}
 */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * A list in which each line leads to its thing. A long one grows on request.
 * @param {Line[]} lines
 * @returns {HTMLElement[]}
 */
function listOf(lines) {
  const list = element('ol', {});
  const item = ({ thing, text, step }) => {
    const onclick = () => {
      reveal(thing, false);
      choose(thing);
    };
    const number = step === undefined ? '' : element('span', { className: 'step', title: 'step' }, String(step));
    const words = element('span', {}, text || accountOf(thing).text);
    return element('li', {}, element('button', { onclick }, number, swatch(kindOf(thing)), words));
  };
  const grow = () => {
    list.append(...lines.slice(list.children.length, list.children.length + LINES_AT_ONCE).map(item));
    const left = lines.length - list.children.length;
    Object.assign(more, { hidden: left === 0, textContent: `Show more (${left.toLocaleString('en')} left)` });
  };
  const more = element('button', { onclick: grow });
  grow();
  return [list, more];
}

/**
 * @param {string} heading
 * @param {Thing[]} things
 * @returns {HTMLElement[]}
 */
function choicesOf(heading, things) {
  const line = (thing) => ({
    thing,
    get text() {
      return accountOf(thing).title;
    },
  });
  return things.length ? [element('h3', {}, heading), ...listOf(things.map(line))] : [];
}

/**
 * Marks a thing, and gives its details.
 * @param {?Thing} thing
 * @param {HTMLElement[]} [others] What else might have been meant.
 */
function choose(thing, others = []) {
  view.chosen = thing;
  if (!thing || thing.row !== undefined) {
    view.row = thing;
    showEvents();
  }
  const hint = element('p', { className: 'note' }, 'Click anything on the timeline, or find a row.');
  byId('details').replaceChildren(...(thing ? detailsOf(thing) : [hint]), ...others);
  byId('details').parentElement.scrollTop = 0;
  draw();
}

/**
 * @param {Thing} thing
 * @returns {HTMLElement[]}
 */
function detailsOf(thing) {
  const [{ title, text, facts }, row] = [accountOf(thing), keyOf(thing)];
  const pairs = facts
    .filter(([, value]) => value)
    .flatMap(([label, value]) => [element('dt', {}, label), element('dd', {}, value)]);
  const zoom = () => {
    reveal(thing, true);
    draw();
  };
  const buttons = [element('button', { onclick: zoom }, 'Zoom to it')];
  if (row !== null && thing.row === undefined) {
    buttons.push(element('button', { onclick: () => choose({ lane: thing.lane, row }) }, 'Follow the row'));
  }
  return [element('h2', {}, title), element('p', {}, text), element('dl', {}, ...pairs), ...buttons];
}

/** Lists what happened to the row that is marked, or else to the job. */
function showEvents() {
  const { row } = view;
  const lineOf = (mark) => ({ thing: thingOfMark(mark), step: steps[mark.x], text: '' });
  const heading = row ? `What happened to ${rowName(row.lane, row.row)}` : 'What happened to the job';
  const lines = row ? historyOf(row.lane, row.row) : plot.marks.map(lineOf);
  byId('events').replaceChildren(element('h2', {}, heading), ...listOf(lines));
}

/** @param {string} text */
function search(text) {
  const [first, ...others] = text ? find(text) : [];
  choose(null);
  if (first) {
    reveal(first, first.row === undefined);
    choose(first, choicesOf('Also found', others));
  } else if (text) {
    const why = plot.redacted ? 'Its keys are redacted.' : 'Keys are compared byte for byte.';
    const advice = `The recording has no row or table like ${text}. ${why}`;
    byId('details').replaceChildren(element('h2', {}, 'Nothing found'), element('p', {}, advice));
  }
}

/** Fills in the summary and the legend. */
function showSurroundings() {
  Object.assign(byId('verdict'), { className: plot.verdict, textContent: VERDICTS[plot.verdict] });
  const fact = ([label, text]) => {
    const className = label === 'failure' || /^(DIFFER|BROKEN)/.test(text) ? 'alarm' : '';
    return element('div', { className }, element('dt', {}, label), element('dd', {}, text));
  };
  byId('summary').replaceChildren(...plot.summary.map(fact));
  // The rare kinds are explained only where they occur.
  const isShown = (kind) =>
    !['snapshot', 'stop', 'gap', 'divergence'].includes(kind) || plot.marks.some((mark) => mark.kind === kind);
  const entry = (kind) => element('li', {}, swatch(kind), STYLES[kind].label);
  byId('legend').replaceChildren(...Object.keys(STYLES).filter(isShown).map(entry));
}
