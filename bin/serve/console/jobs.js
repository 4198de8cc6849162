// The list of jobs.

import { call } from "./api.js";
import { aside, badge, box, counted, fill, jobBadges, make, row, span, table } from "./dom.js";

/** @typedef {import("./api.js").JobSummary} JobSummary */

const ROWS_MAX = 500;
/** Those that need a person come first. */
const URGENCY = ["retrying", "suspended", "unreachable", "failed"];

/** @type {(job: JobSummary) => HTMLElement} */
function jobRow(job) {
  const cause = job.error ? [make("span", { className: "cause", title: job.error.cause }, job.error.cause)] : [];
  return row(
    make("td", { className: "name" }, make("a", { href: `#/jobs/${job.name}` }, job.name), ...cause),
    jobBadges(job),
    span(job.lag_seconds),
    `${counted(job.live_table_count)} of ${counted(job.table_count)}`,
    job.source,
    job.sink,
    job.node ?? "–",
  );
}

/** @returns {import("./dom.js").Page} */
export function jobsPage() {
  /** @type {JobSummary[]} */
  let jobs = [];
  const [tally, list] = [box("bar"), box("card")];
  const filter = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter", oninput: draw });

  function draw() {
    const states = [...new Set(jobs.map((job) => job.state))].sort();
    fill(tally, ...states.map((state) => badge(state, `${jobs.filter((job) => job.state === state).length} ${state}`)));
    const wanted = filter.value.trim().toLowerCase();
    const found = jobs
      .filter((job) => [job.name, job.state, job.source, job.sink, job.node].join(" ").toLowerCase().includes(wanted))
      .sort((one, other) => URGENCY.indexOf(other.state) - URGENCY.indexOf(one.state));
    if (found.length === 0) return fill(list, aside(jobs.length ? "No job matches." : "There is no job yet."));
    const more = found.length > ROWS_MAX ? [aside(`The filter finds the other ${counted(found.length - ROWS_MAX)}.`)] : [];
    const heads = ["Job", "State", "Lag, at most", "Live tables", "Source", "Sink", "Node"];
    fill(list, table(heads, found.slice(0, ROWS_MAX).map(jobRow)), ...more);
  }

  const add = make("a", { className: "button primary", href: "#/new" }, "New job");
  return {
    nodes: [box("bar", make("h1", {}, "Jobs"), tally, box("gap"), filter, add), list],
    async refresh() {
      jobs = (await call("GET", "/api/jobs")).jobs;
      draw();
    },
  };
}
