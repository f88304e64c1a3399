// Jobs, workers and model replies.

import { state } from "./api.js";
import { $, h, render } from "./dom.js";
import { number, sum } from "./format.js";
import { bar, empty, rows, said, tag, taskLink } from "./parts.js";
import { showOnly } from "./tasks.js";

function drawList(id, total, items, whenEmpty) {
  const hidden = total - items.length;
  render($(`#${id} .count`), total > 0 && number(total));
  render($(`#${id} .body`), total ? rows(items) : whenEmpty, hidden > 0 && h("p.foot", {}, `${number(hidden)} more`));
}

export function drawJobs() {
  const { total, jobs } = state.jobs;
  drawList("jobs", total, jobs.map(job), empty("No jobs", "Tasks that share a parent show their progress here."));
}

function job({ parent_id, title, counts }) {
  const total = sum(Object.values(counts));
  const parts = Object.entries({
    completed: counts.COMPLETED,
    running: counts.CLAIMED + counts.IN_PROGRESS,
    held: counts.HELD,
    failed: counts.FAILED,
    cancelled: counts.CANCELLED,
  });
  const others = parts.slice(1).filter(([, count]) => count).map(([name, count]) => `${number(count)} ${name}`);
  const name = h("button.cut", { title: parent_id, onclick: () => showOnly({ parent: parent_id }) }, title || parent_id);
  return h(
    "li",
    { "data-key": parent_id },
    h("div.line", {}, name, h("span.count.end", {}, `${Math.floor((100 * counts.COMPLETED) / total)}%`)),
    bar(parts.map(([tone, count]) => [tone, count / total])),
    h("p.muted", {}, [`${number(counts.COMPLETED)} of ${number(total)}`, ...others].join(" · ")),
  );
}

export function drawWorkers() {
  const { total, workers } = state.workers;
  drawList("workers", total, workers.map(worker), empty("No worker is running", "Start one with ", h("code", {}, "swarm worker")));
}

function worker({ run_id, agent_id, host, pid, task_ids, holds, cpu_percent, memory_bytes }) {
  const load = cpu_percent === null ? host : `${Math.round(cpu_percent)}% · ${number(Math.round(memory_bytes / 2 ** 20))} MB`;
  return h(
    "li.line",
    { "data-key": run_id, title: `Process ${pid} on ${host}` },
    h("span.status.cut", { tone: holds ? "running" : "idle" }, agent_id),
    holds ? taskLink(task_ids[0]) : h("span.muted", {}, "idle"),
    holds > 1 && h("span.count", {}, `+${holds - 1}`),
    h("span.count.muted.end", {}, load),
  );
}

export function drawReplies() {
  $("#replies").hidden = !state.replies.length;
  render($("#replies .body"), rows(state.replies.map(reply)));
}

function reply({ execution_id, agent_id, task_id, status, at, text, cut, error }) {
  return said(
    execution_id,
    [h("b.cut", {}, agent_id), status !== "completed" && tag(status), task_id && taskLink(task_id)],
    at,
    h("div.prose", {}, h(status === "writing" ? "p.writing" : "p", {}, cut && "…", text)),
    error && h("p.prose.error", {}, error),
  );
}
