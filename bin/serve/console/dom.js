// Builds the page from nodes. No markup is ever parsed, so users' text stays text.

import { problemOf } from "./api.js";

/** @typedef {Node | string} Child */
/** @typedef {{nodes: Child[], refresh?: () => Promise<void>}} Page */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @type {(className: string, ...children: Child[]) => HTMLDivElement} */
export const box = (className, ...children) => make("div", { className }, ...children);

/** @type {(text: string) => HTMLElement} */
export const aside = (text) => make("p", { className: "soft" }, text);

/** @type {(state: string, text?: string) => HTMLElement} */
export const badge = (state, text = state) => make("span", { className: `state ${state}` }, text);

/** @type {(job: import("./api.js").JobSummary) => HTMLElement} */
export function jobBadges({ state, suspended_table_count: suspended, left_out_table_count: leftOut }) {
  /** @type {(count: number, what: string) => HTMLElement[]} */
  const some = (count, what) => (count ? [badge("suspended", `${counted(count)} ${count === 1 ? "table" : "tables"} ${what}`)] : []);
  return box("bar", badge(state), ...some(state === "suspended" ? 0 : suspended, "suspended"), ...some(leftOut, "left out"));
}

/** @type {(problem: import("./api.js").Problem, kind?: string) => HTMLElement} */
export const note = ({ cause, remedy }, kind = "failed") =>
  box(`note ${kind}`, make("strong", {}, cause), ...(remedy ? [make("p", {}, `Remedy: ${remedy}`)] : []));

/** @type {(heads: string[], rows: HTMLElement[]) => HTMLElement} */
export const table = (heads, rows) =>
  make("table", {}, make("tr", {}, ...heads.map((head) => make("th", {}, head))), ...rows);

/** @type {(...cells: Child[]) => HTMLElement} */
export const row = (...cells) =>
  make("tr", {}, ...cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : make("td", {}, cell))));

/**
 * Leaves what has not changed in place, so that a refresh keeps the focus and any selected text.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function fill(parent, ...children) {
  const fresh = [...make("div", {}, ...children).childNodes];
  const old = [...parent.childNodes];
  old.slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, index) => {
    const known = old[index];
    if (!known) parent.append(node);
    else if (known instanceof HTMLTableElement && node instanceof HTMLTableElement) fill(known, ...node.childNodes);
    else if (!known.isEqualNode(node)) known.replaceWith(node);
  });
}

/**
 * A button whose failure is shown in `outcome`.
 * @type {(text: string, outcome: Element, act: () => Promise<unknown>, className?: string) => HTMLButtonElement}
 */
export function action(text, outcome, act, className = "") {
  const button = make("button", { type: "button", className }, text);
  button.onclick = async () => {
    button.disabled = true;
    outcome.replaceChildren();
    await act().catch((error) => outcome.replaceChildren(note(problemOf(error))));
    button.disabled = false;
    dispatchEvent(new Event("acted"));
  };
  return button;
}

/** @type {(count: number) => string} */
export const counted = (count) => Math.round(count).toLocaleString("en");

/** @type {(seconds: number | null) => string} */
export function span(seconds) {
  if (seconds === null) return "–";
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}
