// Calls the REST API. The types are those of /api/openapi.json.

/** @typedef {{cause: string, remedy: string | null}} Problem */
/**
 * @typedef {{name: string, state: string, node: string | null, pinned: boolean, source: string, sink: string,
 *   position: string | null, lag_seconds: number | null, copied_rows: number, table_count: number,
 *   live_table_count: number, suspended_table_count: number, left_out_table_count: number,
 *   error: Problem | null}} JobSummary
 */
/** @typedef {{table: string, state: string, copied_rows: number | null, estimated_rows: number}} Table */
/** @typedef {{kind: string, tables: string[]}} Request */
/**
 * @typedef {JobSummary & {config: string, tables: Table[], left_out: (Problem & {table: string})[], requests: Request[],
 *   waiting: string | null}} Job
 */
/**
 * @typedef {{unix_seconds: number, lag_seconds: number | null, changes_per_second: number,
 *   copied_rows_per_second: number}} Sample
 */
/**
 * @typedef {{ok: boolean, server: string | null, sink: string | null, tables: {database: string, table: string}[],
 *   problems: Problem[], warnings: Problem[]}} Check
 */
/**
 * @typedef {{name: string, id: string, address: string, alive: boolean, master: boolean, draining: boolean,
 *   jobs: number}} Worker
 */

class Refusal extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(problem.cause);
    this.problem = problem;
  }
}

/** @type {(error: unknown) => Problem} */
export const problemOf = (error) =>
  error instanceof Refusal ? error.problem : { cause: "the service does not answer", remedy: String(error) };

/** @type {(name: string) => string} */
export const jobPath = (name) => `/api/jobs/${encodeURIComponent(name)}`;

/** @type {(method: string, path: string, body?: string, headers?: Record<string, string>) => Promise<Response>} */
export async function send(method, path, body, headers = {}) {
  const options = { method, body, headers: { "X-Plimsoll-Console": "1", ...headers } };
  const answer = await fetch(path, options);
  if (answer.status === 401) location.assign("/login");
  if (!answer.ok) throw new Refusal((await answer.json()).error);
  return answer;
}

/** @type {(method: string, path: string, body?: string, headers?: Record<string, string>) => Promise<any>} */
export const call = async (method, path, body, headers) => (await send(method, path, body, headers)).json();
