// What holds work back or starts it: pauses, limits, schedules and budgets.

import { actionButton, send } from "./actions.js";
import { state } from "./api.js";
import { $, h } from "./dom.js";
import { ago, compact, date, dotted, duration, money, now, number, plural, sentence } from "./format.js";
import { bar, details, showList, tag, taskLink, when } from "./parts.js";
import { show } from "./steady.js";

/** These cards are left out on a board that has nothing for them. */
function drawCard(id, item, command) {
  const { total, rows } = state[id];
  $(`#${id}`).hidden = !total;
  showList(id, total, rows.map(item), command);
}

export function drawPauses() {
  const isBoardPaused = state.pauses.rows.some(({ agent_id, task_type }) => !agent_id && !task_type);
  show("#pause", isBoardPaused && tag("paused"), pauseButton(null));
  drawCard("pauses", pause, "swarm status");
}

/** Pauses a type, or the board if that is null, or else lifts that pause. */
export function pauseButton(type) {
  const isIt = ({ agent_id, task_type, owner }) => !agent_id && !owner && task_type === type;
  const isPaused = state.pauses?.rows.some(isIt);
  const text = `${isPaused ? "Unpause" : "Pause"} ${type ? "this type" : "the board"}`;
  return changeButton(text, { paused: !isPaused, task_type: type }, isPaused);
}

function changeButton(text, change, isPrimary) {
  const [scope, stem] = [scopeOf(change), change.paused ? "Paus" : "Unpaus"];
  const report = () => `${stem}ed ${scope}${change.paused ? ". Running tasks will finish." : ""}`;
  return actionButton(
    text,
    `${stem}e ${scope}`,
    () => send("pause", change, `${stem}ing ${scope}`, report),
    Boolean(isPrimary),
  );
}

function scopeOf({ agent_id, task_type }) {
  const parts = [agent_id && `the agent ${agent_id}`, task_type && `the type ${task_type}`];
  return parts.filter(Boolean).join(" for ") || "the board";
}

function pause({ agent_id, task_type, reason, owner, since }) {
  const scope = scopeOf({ agent_id, task_type });
  // A pause with an owner, such as a budget, is lifted by that owner alone.
  const button = !owner && changeButton("Unpause", { paused: false, agent_id, task_type }, true);
  return h(
    "li.split",
    { "data-key": `${scope} ${owner}` },
    h("div", h("b", sentence(scope)), details(reason, `paused ${ago(since)}`)),
    button && h("div.actions", button),
  );
}

export const drawLimits = () => drawCard("limits", limit, "swarm limit");

function limit({ resource: name, concurrent, rate, held, starts, next_start, resting }) {
  const shares = [concurrent ? held / concurrent : 0, rate ? starts / parseInt(rate) : 0];
  const use = [
    concurrent && `${number(held)} of ${plural(concurrent, "slot")}`,
    rate && `${number(starts)} of ${rate}`,
  ];
  const isFull = Math.max(...shares) >= 1;
  return h(
    "li",
    { "data-key": name },
    h(
      "div.line",
      h("b.cut", { title: name }, name),
      resting && tag("resting"),
      h("span.count.end", dotted(...use)),
    ),
    (concurrent || rate) && bar([[isFull ? "held" : "running", Math.max(...shares)]]),
    next_start > now() + 5 && details(`next start ${ago(next_start)}`),
  );
}

export const drawSchedules = () => drawCard("schedules", schedule, "swarm schedule");

function schedule({ name, cron, every, timezone, next_at, last_at, last_task_id, last_status, skipped }) {
  const wait = next_at - now();
  // A schedule is fired by a claim, so with no worker it stays due.
  const next =
    wait > 0 ? `next in ${duration(Math.ceil(wait))}` : wait > -5 ? "due now" : "due, waiting for a worker";
  const last =
    last_status &&
    h(
      "span.status.end",
      { tone: last_status },
      taskLink(last_task_id, `last ${last_status.toLowerCase().replace("_", " ")}`),
    );
  return h(
    "li",
    { "data-key": name },
    h("div.line", h("b.cut", { title: name }, name), h("time.end", { title: date(next_at) }, next)),
    h(
      "div.line",
      details(
        cron ? `${cron} (${timezone})` : `every ${duration(every)}`,
        skipped && `${number(skipped)} skipped`,
      ),
      last || when(last_at),
    ),
  );
}

export const drawSpending = () => drawCard("spending", spending, "swarm agents list");

function spending({ agent_id, calls, unpriced_calls, tokens, cost, max_cost, max_tokens, exhausted }) {
  const outOf = (used, cap, format) => (cap === null ? format(used) : `${format(used)} of ${format(cap)}`);
  const shares = [
    [cost, max_cost],
    [tokens, max_tokens],
  ]
    .filter(([, cap]) => cap !== null)
    .map(([used, cap]) => (cap ? used / cap : 1));
  return h(
    "li",
    { "data-key": `agent ${agent_id}` },
    h(
      "div.line",
      h("b.cut", agent_id ?? "All agents"),
      exhausted && tag("exhausted"),
      h("span.count.end", unpriced_calls > 0 && "at least ", outOf(cost, max_cost, money)),
    ),
    shares.length > 0 && bar([[exhausted ? "failed" : "running", Math.max(...shares)]]),
    details(
      `${outOf(tokens, max_tokens, compact)} tokens`,
      plural(calls, "call"),
      unpriced_calls && `${number(unpriced_calls)} of unknown cost`,
    ),
  );
}
