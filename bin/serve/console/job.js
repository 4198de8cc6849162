// One job: its figures, its error, its plots and its tables.

import { call, jobPath, send } from "./api.js";
import { action, aside, badge, box, counted, fill, jobBadges, make, note, row, span, table } from "./dom.js";
import { plot } from "./plot.js";

/** @typedef {import("./api.js").Table} Table */

const ROWS_MAX = 500;

/** @type {(table: Table) => import("./dom.js").Child} */
function progress({ state, copied_rows, estimated_rows }) {
  if (state === "suspended") return "until it is resynced";
  const isCopied = state === "live" || state === "repairing";
  const copied = copied_rows ?? 0;
  // The server's guess may be short.
  const value = isCopied ? 1 : Math.min(0.99, copied / Math.max(1, estimated_rows));
  const text = isCopied ? "copied" : `${counted(copied)} of about ${counted(estimated_rows)} rows`;
  return make("span", {}, make("progress", { value }), text);
}

/** @type {(request: import("./api.js").Request) => string} */
const wish = ({ kind, tables }) => `${kind} ${tables.join(", ") || "every table"}`;

/** @type {(name: string) => import("./dom.js").Page} */
export function jobPage(name) {
  const [path, outcome, error, state] = [jobPath(name), box("stack"), box("stack"), box("")];
  const [requests, leftOut] = [box("stack"), box("stack")];
  const [figures, plots, tables] = [make("dl", { className: "card" }), box("columns"), box("card")];

  /** @type {(text: string, verb: string, question?: string, table?: string) => HTMLButtonElement} */
  const ask = (text, verb, question, table) =>
    action(text, outcome, async () => {
      if (!question || confirm(question)) await call("POST", `${path}/${verb}`, table && JSON.stringify({ tables: [table] }));
    });

  /** @type {(text: string, redact: boolean) => HTMLElement} */
  const download = (text, redact) =>
    action(text, outcome, async () => {
      const href = URL.createObjectURL(await (await send("GET", `${path}/trace?redact=${redact}`)).blob());
      make("a", { href, download: `${name}.trace` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    });

  async function remove() {
    if (!confirm(`Delete ${name}, with its checkpoints and any mirror?`)) return;
    await call("DELETE", path);
    location.hash = "#/";
  }

  /** @type {(own: Table) => HTMLElement} */
  function tableRow(own) {
    const resync = ask("Resync", "resync", `Copy ${own.table} again?`, own.table);
    const park = ask("Park", "park", `Suspend ${own.table} until it is resynced?`, own.table);
    const actions = make("td", { className: "actions" }, resync, ...(own.state === "suspended" ? [] : [park]));
    return row(make("td", { className: "name" }, own.table), badge(own.state), progress(own), actions);
  }

  const [pause, resume] = [ask("Pause", "pause"), ask("Resume", "resume")];
  const cancel = ask("Cancel requests", "cancel");
  const buttons = [
    pause,
    resume,
    ask("Resync", "resync", "Copy every table again?"),
    ask("Repair", "repair", "Compare every table with the sink, and deliver the rows that differ?"),
    cancel,
    make("a", { className: "button", href: `#/edit/${name}` }, "Edit"),
    download("Trace", false),
    download("Redacted trace", true),
    action("Delete", outcome, remove, "danger"),
  ];

  /** @type {(samples: import("./api.js").Sample[]) => void} */
  function drawPlots(samples) {
    const times = samples.map((sample) => sample.unix_seconds);
    const rates = {
      changes: samples.map((sample) => sample.changes_per_second),
      "copied rows": samples.map((sample) => sample.copied_rows_per_second),
    };
    const lag = { "at most": samples.map((sample) => sample.lag_seconds) };
    fill(plots, plot("Lag", times, lag, span), plot("Throughput, per second", times, rates, counted));
  }

  return {
    nodes: [box("bar", make("h1", {}, name), state, box("gap"), ...buttons), outcome, error, requests, leftOut, figures, plots, tables],
    async refresh() {
      /** @type {import("./api.js").Job} */
      const job = await call("GET", path);
      fill(state, jobBadges(job));
      resume.hidden = !(pause.hidden = job.state === "paused" || job.state === "failed");
      fill(requests, ...(job.requests.length ? [aside(`Asked for, and not begun: ${job.requests.map(wish).join("; ")}.`)] : []));
      cancel.hidden = job.requests.length === 0;
      fill(leftOut, ...job.left_out.slice(0, ROWS_MAX).map((own) => note({ ...own, cause: `${own.table} is left out: ${own.cause}` }, "suspended")));
      fill(error, ...(job.error ? [note(job.error, ["retrying", "suspended"].includes(job.state) ? job.state : "failed")] : []));
      const facts = Object.entries({
        "Lag, at most": span(job.lag_seconds),
        Position: job.position ?? "–",
        "Rows copied": counted(job.copied_rows),
        Source: job.source,
        ...(job.waiting ? { "For over 30 s": job.waiting } : {}),
        Sink: job.sink,
        Node: (job.node ?? "–") + (job.pinned ? " (pinned)" : ""),
      });
      fill(figures, ...facts.map(([term, value]) => box("", make("dt", {}, term), make("dd", {}, value))));
      const ordered = job.tables.sort((one, other) => Number(one.state === "live") - Number(other.state === "live"));
      const more = ordered.length > ROWS_MAX ? [aside(`The API lists the other ${counted(ordered.length - ROWS_MAX)}.`)] : [];
      const listed = table(["Table", "State", "Copy", ""], ordered.slice(0, ROWS_MAX).map(tableRow));
      fill(tables, ordered.length ? listed : aside("No table is known yet."), ...more);
      drawPlots(job.state === "unreachable" ? [] : (await call("GET", `${path}/history`)).samples);
    },
  };
}
