// Shows the page that the address names, and keeps it fresh.

import { problemOf, send } from "./api.js";
import { fill, note } from "./dom.js";
import { editPage, newPage } from "./form.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { workersPage } from "./workers.js";

const REFRESH_EVERY_MS = 2000;

const element = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {import("./dom.js").Page} */
let page;
let timer = 0;

async function refresh() {
  const shown = page;
  const trouble = await shown.refresh?.().then(() => null, problemOf);
  if (shown !== page) return;
  fill(element("#trouble"), ...(trouble ? [note(trouble)] : []));
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_EVERY_MS);
}

function navigate() {
  const [, kind, name] = location.hash.split("/");
  if (kind === "jobs" && name) page = jobPage(name);
  else if (kind === "edit" && name) page = editPage(name);
  else if (kind === "new") page = newPage();
  else page = kind === "workers" ? workersPage() : jobsPage();
  element("main").replaceChildren(...page.nodes);
  refresh();
}

element("#logout").onclick = () =>
  send("POST", "/logout").then(
    () => location.assign("/login"),
    (error) => fill(element("#refusal"), note(problemOf(error))),
  );
addEventListener("hashchange", navigate);
addEventListener("acted", refresh);
navigate();
