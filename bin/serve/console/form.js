// Registers a job, or changes its config.

import { call, jobPath, send } from "./api.js";
import { action, aside, box, counted, make, note } from "./dom.js";

/** @typedef {import("./api.js").Check} Check */

/** Each kind of sink, with an example of its URL if it is a server. */
const SINKS = new Map([
  ["mirror", ""],
  ["jsonl", ""],
  ["kafka", "kafka://host:9092"],
  ["mysql", "mysql://host:3306"],
  ["postgres", "postgres://host:5432/database"],
  ["redis", "redis://host:6379"],
  ["elasticsearch", "https://host:9200"],
]);

/** A JSON string is a TOML string, once DEL is escaped. */
const quoted = (/** @type {string} */ text) => JSON.stringify(text).replaceAll("\x7f", "\\u007f");

/** A pattern's first dot ends the database's name, so one inside that name can only be a wildcard. */
function patternOf(/** @type {Check["tables"][0]} */ { database, table }) {
  const literal = (/** @type {string} */ name) => name.replace(/[\\*?[\]{}]|^\s/g, "\\$&");
  return `${literal(database).replaceAll(".", "?")}.${literal(table)}`;
}

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
const field = (label, control) => make("label", { className: "field" }, make("span", {}, label), control);

/** @type {(name: string, placeholder: string, type?: string) => HTMLInputElement} */
const input = (name, placeholder, type = "text") => make("input", { name, placeholder, type, autocomplete: "off" });

/** @type {(name: string) => HTMLInputElement} */
const passwordInput = (name) =>
  make("input", { name, placeholder: "the password, or ${NAME}", type: "password", autocomplete: "new-password" });

/**
 * A password may be typed or pasted into an address too. It is hidden from the first character that is no part of a port.
 * @type {(name: string, placeholder: string) => HTMLInputElement}
 */
function addressInput(name, placeholder) {
  const own = input(name, placeholder);
  own.oninput = () => {
    const rest = own.value.trim().replace(/^\w+:\/\//, "").replace(/^\[[^\]@]*\]?/, "");
    own.type = /:.*@|:(?!\d*(\/|$))/.test(rest) ? "password" : "text";
  };
  return own;
}

/** @type {(password: string) => string} */
const encoded = (password) => (/^\$\{\w+\}$/.test(password) ? password : encodeURIComponent(password));

/** @type {(outcome: Element, config: () => string, name: () => string) => HTMLElement} */
const checkButton = (outcome, config, name) =>
  action("Check", outcome, async () => {
    /** @type {Check} */
    const found = await call("POST", `/api/check${name() && `?job=${encodeURIComponent(name())}`}`, config());
    const facts = [`server ${found.server}`, `tables: ${counted(found.tables.length)}`, found.sink && `sink ${found.sink}`];
    outcome.replaceChildren(
      ...(found.ok ? [note({ cause: `No problems: ${facts.filter(Boolean).join(", ")}`, remedy: null }, "live")] : []),
      ...found.problems.map((problem) => note(problem)),
      ...found.warnings.map((warning) => note(warning, "retrying")),
    );
  });

/** @returns {import("./dom.js").Page} */
export function newPage() {
  const [outcome, listing, picker] = [box("stack"), box("stack"), box("picker")];
  const [name, address, user] = [input("name", "orders-to-kafka"), addressInput("address", "host:3306"), input("user", "cdc")];
  const password = passwordInput("password");
  const [patterns, path] = [input("patterns", "shop.*, crm.users_*"), input("path", "changes.jsonl")];
  const [target, sinkUser, sinkPassword] = [addressInput("target", ""), input("sink-user", ""), passwordInput("sink-password")];
  const kind = make("select", { name: "kind" }, ...[...SINKS.keys()].map((kind) => make("option", {}, kind)));
  const sourceKeys = make("textarea", { name: "source", rows: 3, placeholder: "[snapshot]\nrows_per_second = 50000" });
  const sinkKeys = make("textarea", { name: "sink", rows: 3, placeholder: 'format = "debezium"' });
  const pathField = field("The changelog's file name", path);
  const serverFields = box("stack", field("URL", target), field("User", sinkUser), field("Password", sinkPassword));
  const showTarget = () => {
    target.placeholder = SINKS.get(kind.value) ?? "";
    [serverFields.hidden, pathField.hidden] = [!target.placeholder, kind.value !== "jsonl"];
    // One server's password must not go to another.
    for (const own of [target, sinkUser, sinkPassword]) own.value = "";
    target.type = "text";
  };
  kind.onchange = showTarget;
  showTarget();

  const filter = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter", hidden: true });
  filter.oninput = () => {
    for (const label of picker.querySelectorAll("label")) label.hidden = !label.textContent?.includes(filter.value.trim());
  };
  const picked = () => [...picker.querySelectorAll("input")].filter((box) => box.checked).map((box) => box.value);

  /** @type {(tables: string[]) => string} */
  function source(tables) {
    const url = `mysql://${encodeURIComponent(user.value.trim())}${password.value && `:${encoded(password.value)}`}@${address.value.trim()}`;
    return `[source]\nurl = ${quoted(url)}\ntables = [${tables.map(quoted).join(", ")}]\n${sourceKeys.value}\n`;
  }

  function destination() {
    if (!pathField.hidden) return `path = ${quoted(path.value.trim() || path.placeholder)}`;
    if (serverFields.hidden) return "";
    const url = target.value.trim();
    if (!sinkUser.value.trim() && !sinkPassword.value) return `url = ${quoted(url)}`;
    // Each field replaces what the URL has for it.
    const [, scheme = "", ownUser = "", ownPassword = "", host] = url.match(/^(\w+:\/\/)?(?:([^:]*)(:.*)?@)?(.*)$/) ?? [];
    const secret = sinkPassword.value ? `:${encoded(sinkPassword.value)}` : ownPassword;
    return `url = ${quoted(`${scheme}${encodeURIComponent(sinkUser.value.trim()) || ownUser}${secret}@${host}`)}`;
  }

  function config() {
    // A comma inside braces belongs to its pattern.
    const typed = patterns.value.split(/,(?![^{]*\})/).map((pattern) => pattern.trim()).filter(Boolean);
    return `${source([...picked(), ...typed])}[sink]\nkind = ${quoted(kind.value)}\n${destination()}\n${sinkKeys.value}\n`;
  }

  const list = action("List tables", listing, async () => {
    // These two keys need a sink, and the list does not.
    const alone = source(["*.*"]).replace(/^\s*(start|name)\s*=.*$/gm, "");
    /** @type {Check} */
    const found = await call("POST", "/api/check", alone);
    const before = new Set(picked());
    const choice = (/** @type {Check["tables"][0]} */ own) => {
      const value = patternOf(own);
      return make("label", {}, make("input", { type: "checkbox", value, checked: before.has(value) }), ` ${own.database}.${own.table}`);
    };
    picker.replaceChildren(...found.tables.map(choice));
    filter.hidden = found.tables.length === 0;
    if (filter.hidden) listing.replaceChildren(...found.problems.map((problem) => note(problem)));
  });

  async function register() {
    // The service refuses the dash, with its rule for names.
    await call("PUT", jobPath(name.value.trim() || "-"), config(), { "If-None-Match": "*" });
    location.hash = `#/jobs/${name.value.trim()}`;
  }

  const card = (/** @type {string} */ title, /** @type {HTMLElement[]} */ ...children) =>
    box("card stack", make("h2", {}, title), ...children);
  const columns = box(
    "columns",
    card("Source", field("Job name", name), field("Server", address), field("User", user), field("Password", password),
      field("More of [source], and other TOML tables", sourceKeys)),
    card("Tables", box("bar", list, filter), listing, picker, field("Or patterns, which also take in later tables", patterns)),
    card("Sink", field("Kind", kind), pathField, serverFields, field("More of [sink]", sinkKeys)),
  );
  const buttons = box("bar", checkButton(outcome, config, () => ""), action("Register", outcome, register, "primary"));
  return { nodes: [make("h1", {}, "New job"), columns, buttons, outcome] };
}

/** @type {(name: string) => import("./dom.js").Page} */
export function editPage(name) {
  const [outcome, text] = [box("stack"), make("textarea", { rows: 22, spellcheck: false, ariaLabel: "Config", disabled: true })];
  const passwords = new Map(["source", "sink"].map((side) => [`[${side}]`, passwordInput(`${side}-password`)]));
  /** @type {(table: string) => string} */
  function withPassword(table) {
    const password = passwords.get(table.split("\n")[0].trim())?.value;
    return password ? table.replace(":***@", () => `:${encoded(password)}@`) : table;
  }
  const config = () => text.value.split(/^(?=\[)/m).map(withPassword).join("");
  let tag = "";
  async function save() {
    await call("PUT", jobPath(name), config(), { "If-Match": tag });
    location.hash = `#/jobs/${name}`;
  }
  const buttons = box("bar", checkButton(outcome, config, () => name), action("Save", outcome, save, "primary"));
  const fields = box("columns", ...[...passwords].map(([table, own]) => field(`A new password for the *** in ${table}`, own)));
  return {
    nodes: [make("h1", {}, name), aside("*** keeps the stored secret. A change restarts the job."), text, fields, buttons, outcome],
    async refresh() {
      if (!text.disabled) return;
      const answer = await send("GET", jobPath(name));
      tag = answer.headers.get("ETag") ?? "";
      Object.assign(text, { value: (await answer.json()).config, disabled: false });
    },
  };
}
