// Workers, and the replies that their models are writing.

import { state } from "./api.js";
import { $, h } from "./dom.js";
import { ago, number, plain, sentence } from "./format.js";
import { empty, rows, said, showList, tag, taskLink } from "./parts.js";
import { show } from "./steady.js";

export function drawWorkers() {
  const { total, workers } = state.workers;
  showList("workers", total, workers.map(worker), "swarm workers");
  const hint = ["Start one with ", h("code", "swarm worker --run-commands"), ", or with --app for functions"];
  if (!total) show("#workers .body", empty("No worker is running", hint));
}

function worker({ run_id, agent_id, host, pid, task, holds, rest, cpu_percent, memory_bytes }) {
  const load =
    cpu_percent === null
      ? host
      : `${Math.round(cpu_percent)}% · ${number(Math.round(memory_bytes / 2 ** 20))} MB`;
  const line = [
    h("span.status.cut", { tone: rest ? "resting" : holds ? "running" : "idle" }, agent_id),
    task && taskLink(task.task_id, task.title),
    rest ? tag("resting") : !holds && h("span.muted", "idle"),
    holds > 1 && h("span.count", `+${holds - 1}`),
    h("span.count.muted.end", load),
  ];
  const next = rest?.until ? `It tries again ${ago(rest.until)}.` : "It rests until someone acts.";
  return h(
    "li",
    { "data-key": run_id, title: `Process ${pid} on ${host}` },
    h("div.line", line),
    rest && [h("p.prose.muted", sentence(plain(rest.reason))), h("p.muted", next)],
  );
}

export function drawReplies() {
  $("#replies").hidden = !state.replies.length;
  show("#replies .body", rows(state.replies.map(reply)));
}

function reply({ execution_id, agent_id, task_id, status, at, text, cut, error }) {
  return said(
    execution_id,
    [h("b.cut", agent_id), status !== "completed" && tag(status), task_id && taskLink(task_id)],
    at,
    h("div.prose", h(status === "writing" ? "p.writing" : "p", cut && "…", text)),
    error && h("p.prose.error", plain(error)),
  );
}
