// The queue of changes that wait to land, and the latest that have.

import { actionButton, send } from "./actions.js";
import { state } from "./api.js";
import { $, h } from "./dom.js";
import { number, plain, sentence } from "./format.js";
import { rows, taskLink } from "./parts.js";
import { show } from "./steady.js";

const LATEST = 3;

export function drawQueue() {
  const { total = 0, rows: waiting = [] } = state.queue ?? {};
  const { landed = [], landed_count, landing_notes = [] } = state.landed ?? {};
  $("#queue").hidden = !total && !landed.length && !landing_notes.length;
  const run = () => send("land", {}, "Starting to land", () => "Landing what can land now");
  show("#queue header .count", [
    `${number(total)} waiting`,
    landed_count > 0 && ` · ${number(landed_count)} landed`,
  ]);
  show("#queue .actions", total > 0 && actionButton("Land now", "land now", run));
  show(
    "#queue .body",
    rows([
      landing_notes.map((note) => h("li.prose.error", sentence(note))),
      waiting.map(change),
      landed.slice(0, LATEST).map(commit),
    ]),
    total > waiting.length && h("p.foot", `${number(total - waiting.length)} more are waiting`),
  );
}

const change = ({ task_id, title, trouble }, place) =>
  h(
    "li.waiting",
    { "data-key": task_id },
    h("div.line", h("span.count", `${place + 1}.`), taskLink(task_id, title)),
    h("p.muted.prose", sentence(plain(trouble))),
  );

const commit = ({ task_id, commit, description }) =>
  h(
    "li.line",
    { "data-key": commit },
    h("span.status.mono", { tone: "completed" }, commit.slice(0, 7)),
    taskLink(task_id, description),
  );
