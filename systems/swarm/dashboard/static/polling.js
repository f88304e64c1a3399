// Keeping up to date what only this page shows: its list of tasks, its graph and its open task.

import { get, state } from "./api.js";

const SHORTEST_REST = 1000;
const USUAL_LONGEST_REST = 2000;
const REST_PER_COST = 30; // by the server's CPU time, so that a slow network adds no rest
const RESTS_WITHOUT_A_CHANGE = 5; // a worker can die without a change to the board

const all = [];
class Superseded extends Error {}

/**
 * `wanted()` gives the query to answer, or null for none. `load(query, ask, offer)` answers it: it
 * calls `ask` as it would `get`, and may `offer` part of the answer early. `draw()` then shows
 * `answer` and `error`. A failed refresh sets `error` and keeps the last answer.
 */
export class Poller {
  answer = null;
  error = null;
  isLive = true; // whether it is refreshed as the board changes
  #key = "null";
  #run = 0;
  #seq = null;
  #restsUntil = 0;
  #expiresAt = 0;

  constructor(parts) {
    Object.assign(this, parts);
    all.push(this);
  }

  /** Load at once if another query is wanted. */
  follow() {
    if (JSON.stringify(this.wanted()) !== this.#key) this.reload();
  }

  refreshIfDue() {
    const now = performance.now();
    const isOld = this.#seq !== state.summary?.seq || now >= this.#expiresAt;
    if (this.isLive && now >= this.#restsUntil && isOld) this.reload();
  }

  async reload() {
    const [query, run] = [this.wanted(), ++this.#run];
    const isNew = JSON.stringify(query) !== this.#key;
    [this.#key, this.#restsUntil] = [JSON.stringify(query), Infinity];
    if (isNew) this.#settle(null, null);
    if (query === null) return;
    const parts = [];
    const ask = async (route, fields) => {
      const part = await get(route, fields);
      if (run !== this.#run) throw new Superseded();
      parts.push(part);
      return part;
    };
    const outcome = await this.load(query, ask, (early) => isNew && this.#settle(early, null)).then(
      (answer) => [answer, null],
      (error) => [this.answer, error],
    );
    if (run !== this.#run) return;
    this.#rest(parts, outcome[1]);
    this.#settle(...outcome);
  }

  #settle(answer, error) {
    [this.answer, this.error] = [answer, error];
    this.draw();
  }

  /** Only a query that took several requests, as a search of a large board does, may rest long. */
  #rest(parts, error) {
    const cost = 1000 * parts.reduce((total, part) => total + (part.cost ?? 0), 0);
    const longest = parts.length > 1 ? Infinity : USUAL_LONGEST_REST;
    const rest = Math.max(SHORTEST_REST, Math.min(REST_PER_COST * cost, longest));
    this.#seq = error ? null : (parts[0]?.seq ?? null); // without one, it is always out of date
    this.#restsUntil = performance.now() + rest;
    this.#expiresAt = performance.now() + RESTS_WITHOUT_A_CHANGE * rest;
  }
}

export const followAll = () => all.forEach((poller) => poller.follow());
export const refreshDue = () => all.forEach((poller) => poller.refreshIfDue());
export const reloadAll = () => all.forEach((poller) => poller.reload());
