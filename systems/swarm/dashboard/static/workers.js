// Workers, and the replies that their models are writing.

import { state } from "./api.js";
import { $, h } from "./dom.js";
import { number, plain } from "./format.js";
import { empty, rows, said, showList, tag, taskLink } from "./parts.js";
import { show } from "./steady.js";

export function drawWorkers() {
  const { total, workers } = state.workers;
  showList("workers", total, workers.map(worker), "swarm workers");
  if (!total)
    show(
      "#workers .body",
      empty("No worker is running", "Start one with ", h("code", {}, "swarm worker --run-commands")),
    );
}

function worker({ run_id, agent_id, host, pid, task, holds, cpu_percent, memory_bytes }) {
  const load =
    cpu_percent === null
      ? host
      : `${Math.round(cpu_percent)}% · ${number(Math.round(memory_bytes / 2 ** 20))} MB`;
  return h(
    "li.line",
    { "data-key": run_id, title: `Process ${pid} on ${host}` },
    h("span.status.cut", { tone: holds ? "running" : "idle" }, agent_id),
    task ? taskLink(task.task_id, task.title) : h("span.muted", {}, "idle"),
    holds > 1 && h("span.count", {}, `+${holds - 1}`),
    h("span.count.muted.end", {}, load),
  );
}

export function drawReplies() {
  $("#replies").hidden = !state.replies.length;
  show("#replies .body", rows(state.replies.map(reply)));
}

function reply({ execution_id, agent_id, task_id, status, at, text, cut, error }) {
  return said(
    execution_id,
    [h("b.cut", {}, agent_id), status !== "completed" && tag(status), task_id && taskLink(task_id)],
    at,
    h("div.prose", {}, h(status === "writing" ? "p.writing" : "p", {}, cut && "…", text)),
    error && h("p.prose.error", {}, plain(error)),
  );
}
