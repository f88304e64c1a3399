// The list of tasks, with its search and filters.

import { get, state } from "./api.js";
import { $, h, render } from "./dom.js";
import { label, number, sentence, sum } from "./format.js";
import { bar, empty, rows, status, tab, taskLink, when } from "./parts.js";

const TABS = ["", "PENDING", "RUNNING", "HELD", "FAILED", "COMPLETED", "CANCELLED"];
const PAGE = 25;
const REST = 30; // times as long as a search took, before it is repeated unasked

const search = $("#tasks input");
let filters = {};
let trail = []; // the `before` of each page turned to
let page = null;
let problem = null;
let request = 0;
let due = 0;

export function showOnly(chosen) {
  search.value = "";
  filters = {};
  narrow(chosen);
  $("#tasks").scrollIntoView({ behavior: "smooth" });
}

function narrow(changes) {
  filters = { ...filters, ...changes };
  turnTo([]);
}

function turnTo(cursors) {
  trail = cursors;
  load(true);
}

/** The server searches a stretch at a time, so go on until there is a page's worth. */
async function load(showsProgress = false) {
  const [mine, began] = [++request, performance.now()];
  const found = { tasks: [], next: trail.at(-1), seq: Infinity, searching: true };
  due = Infinity;
  try {
    while (found.searching) {
      const part = await get("tasks", { ...filters, before: found.next });
      if (mine !== request) return;
      found.tasks.push(...part.tasks);
      found.next = part.next;
      found.seq = Math.min(found.seq, part.seq);
      found.searching = part.next !== null && found.tasks.length < PAGE;
      if (showsProgress || !found.searching) [page, problem] = [found, null];
      drawTasks();
    }
  } catch (error) {
    if (mine !== request) return;
    problem = error.message;
  }
  due = performance.now() + Math.max(1000, problem ? 0 : REST * (performance.now() - began));
}

export function refreshTasks() {
  if (performance.now() >= due && (problem || !page || page.seq < state.summary?.seq)) load();
}

export function drawTasks() {
  const counts = state.summary?.counts;
  if (!counts) return;
  const totals = { ...counts, "": sum(Object.values(counts)), RUNNING: counts.CLAIMED + counts.IN_PROGRESS };
  const statusTab = (name) =>
    tab(name === (filters.status ?? ""), () => narrow({ status: name }), label(name || "all"), h("span.count", {}, number(totals[name])));
  const chip = (name) =>
    filters[name] && h("button.cut", { title: "Remove this filter", onclick: () => narrow({ [name]: null }) }, `× ${name}: ${filters[name]}`);
  render($("#tasks > .tabs"), TABS.map(statusTab));
  render($("#tasks .filters"), ["parent", "type", "label"].map(chip));
  render($("#tasks .body"), page?.tasks.length ? rows(page.tasks.map(row)) : nothing(totals[""]), pager());
}

function nothing(total) {
  if (problem) return empty("The tasks could not be read", sentence(problem));
  if (!total) return empty("The board is empty", "Add a task with ", h("code", {}, 'swarm add "Fix the parser"'));
  if (!page || page.searching) return empty("Searching…");
  return empty("No task matches", "Search looks at ids, descriptions, labels, agents, notes, errors, payloads and results.");
}

function pager() {
  const button = (text, cursors) => h("button.quiet", { onclick: () => turnTo(cursors) }, text);
  const newer = trail.length > 0 && button("← Newer", trail.slice(0, -1));
  const older = page?.next && !page.searching && button("Older →", [...trail, page.next]);
  return (newer || older) && h("p.foot", {}, newer, older);
}

function row(task) {
  const isRunning = ["CLAIMED", "IN_PROGRESS"].includes(task.status);
  const id = task.title && h("span.mono.muted.cut.wide.end", {}, task.task_id);
  const progress = isRunning && task.progress !== null && bar([["running", task.progress]]);
  const byType = { title: "Show only this type", onclick: () => narrow({ type: task.task_type }) };
  return h(
    "li",
    { "data-key": task.task_id },
    status(task.status),
    h("div.line", {}, taskLink(task.task_id, task.title), progress, id),
    h("button.quiet.cut.wide", byType, task.task_type),
    h("span.muted.cut.wide", {}, task.agent),
    when(task.at),
  );
}

let typing;
search.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => narrow({ q: search.value }), 200);
};
addEventListener("acted", () => load());
