// What a user can do with the page. It knows only the page's elements and the canvas's pixels, not the page's script.

/** @typedef {{x: number, y: number}} Point On the canvas. */

const canvas = document.getElementById('timeline');

/**
 * @param {string} selector
 * @returns {string[]} The text of each such element.
 */
const texts = (selector) =>
  [...document.querySelectorAll(selector)].map((node) => node.textContent.replaceAll('\u00a0', ' '));

/** @returns {Object<string, string>} The details that are shown: `title`, `text` and each fact. */
const details = () => {
  const [labels, values] = [texts('#details dt'), texts('#details dd')];
  const facts = Object.fromEntries(labels.map((label, place) => [label, values[place]]));
  return { title: texts('#details h2')[0], text: texts('#details p')[0], ...facts };
};

/** @returns {string[]} The lines that say what happened, without their steps. */
const happenings = () => texts('#events li span:last-child');

/** @returns {string} */
const range = () => texts('#range')[0];

/**
 * The middle of each patch of a colour on the canvas, from the top.
 * @param {string} name That of a variable of the CSS.
 * @returns {Point[]}
 */
const patches = (name) => {
  const hex = getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
  const [wanted] = new Uint32Array(Uint8Array.from([...hex.match(/\w\w/g), 'ff'], (pair) => parseInt(pair, 16)).buffer);
  const { width, height } = canvas;
  const pixels = new Uint32Array(canvas.getContext('2d').getImageData(0, 0, width, height).data.buffer);
  const found = [];
  for (let start = pixels.indexOf(wanted); start >= 0; start = pixels.indexOf(wanted, start)) {
    const patch = [start];
    pixels[start] = 0;
    for (const at of patch) {
      for (const next of [at - 1, at + 1, at - width, at + width].filter((next) => pixels[next] === wanted)) {
        pixels[next] = 0;
        patch.push(next);
      }
    }
    const mean = (part) => Math.round(patch.reduce((sum, at) => sum + part(at), 0) / patch.length);
    found.push({ x: mean((at) => at % width), y: mean((at) => Math.floor(at / width)) });
  }
  return found;
};

/**
 * @param {typeof MouseEvent} Kind
 * @param {string} type
 * @param {Point} point
 * @param {object} [more]
 */
const fire = (Kind, type, { x, y }, more) => {
  const { left, top } = canvas.getBoundingClientRect();
  const traits = { bubbles: true, cancelable: true, clientX: left + x, clientY: top + y, ...more };
  canvas.dispatchEvent(new Kind(type, traits));
};

/**
 * A browser sends a click at the end of a drag too.
 * @param {Point} from
 * @param {Point} to
 */
const drag = (from, to) => {
  fire(PointerEvent, 'pointerdown', from, { buttons: 1 });
  fire(PointerEvent, 'pointermove', to, { buttons: 1 });
  fire(PointerEvent, 'pointerup', to);
  fire(PointerEvent, 'click', to);
};

/** @param {string} key */
const strike = (key) => canvas.dispatchEvent(new KeyboardEvent('keydown', { key, bubbles: true }));

/**
 * @param {Point} point
 * @returns {Object<string, string>} The details.
 */
const click = (point) => {
  drag(point, point);
  return details();
};

/**
 * @param {Point} point
 * @param {number} deltaY
 */
const scroll = (point, deltaY) => fire(WheelEvent, 'wheel', point, { deltaY });

/**
 * Presses the first button that has this text in it.
 * @param {string} text
 * @returns {Object<string, string>} The details.
 */
const press = (text) => {
  [...document.querySelectorAll('button')].find((button) => button.textContent.includes(text)).click();
  return details();
};

/**
 * @param {string} text
 * @returns {string} The title of the details.
 */
const look = (text) => {
  document.getElementById('query').value = text;
  return press('Find').title;
};

/**
 * Leaves the outcome in the document, for `--dump-dom`.
 * @param {() => *} actions
 */
const report = (actions) => {
  let result = null;
  try {
    result = actions();
  } catch (error) {
    faults.push(error.stack);
  }
  addEventListener('load', () => {
    const bytes = new TextEncoder().encode(JSON.stringify({ result, faults }));
    document.documentElement.dataset.report = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(''));
  });
};
