// The list of tasks, with its search and filters.

import { bindSearch, filters, href, view } from "./address.js";
import { pauseButton } from "./controls.js";
import { $, h } from "./dom.js";
import { plain, plural, sentence } from "./format.js";
import {
  bar,
  empty,
  outdated,
  pageLink,
  rows,
  status,
  statusTabs,
  tabCounts,
  taskLink,
  when,
} from "./parts.js";
import { Poller } from "./polling.js";
import { checkbox, drawSelection, onSelectionChange } from "./selection.js";
import { inShownOrder, show } from "./steady.js";

const CHIPS = { parent: "job", type: "type", label: "label", cause: "cause" };
const PAGE = 25;
const MOST_ROWS = 4 * PAGE; // while the list stands still and new tasks go last
const CHECKBOX_REACH = 8; // pixels to the right of the checkboxes in which the pointer counts as on them

const body = $("#tasks .body");
const cursors = () => view.pages?.split(",") ?? [];
/** Whether there is a filter for which the index keeps no count. */
const isNarrowed = () => ["type", "label", "cause", "q"].some((name) => view[name]);

/** The server searches a part of the board at a time, so go on until there is a page's worth. */
const list = new Poller({
  wanted: () => ({ ...filters(), before: cursors().at(-1) }),
  async load(query, ask, offer) {
    let page = { tasks: [], next: query.before };
    while (true) {
      const part = await ask("tasks", { ...query, before: page.next });
      page = { ...part, tasks: [...page.tasks, ...part.tasks] };
      if (page.next === null || page.tasks.length >= PAGE) return page;
      offer({ ...page, isPartial: true });
    }
  },
  draw() {
    if (list.answer) lastPage = list.answer;
    matches.follow();
    drawTasks();
  },
});
let lastPage = null; // it stays, dimmed, while another is loading
let shown = []; // the rows drawn for the present query
let isPointingAtCheckboxes = false;

/** Counts the matches when they are more than the list shows. */
const matches = new Poller({
  wanted: () =>
    isNarrowed() && (view.pages || (list.answer?.next && !list.answer.isPartial)) ? filters() : null,
  async load(query, ask, offer) {
    let [count, next] = [0, 0];
    while (next !== null) {
      const part = await ask("count", { ...query, before: next });
      [count, next] = [count + part.count, part.next];
      if (next !== null) offer({ count, isPartial: true });
    }
    return { count };
  },
  draw: drawTasks,
});

export function drawTasks() {
  const totals = tabCounts(lastPage?.counts);
  const tabs = statusTabs(
    view.status,
    (status) => ({ status, cause: null }),
    !isNarrowed() && lastPage?.counts,
  );
  const page = list.answer ?? (list.error ? null : lastPage);
  const wanted = (page?.tasks ?? []).map((task) => ({ ...task, key: task.task_id }));
  const standsStill = isPointingAtCheckboxes && list.answer;
  const tasks = standsStill ? inShownOrder(shown, wanted).slice(0, MOST_ROWS) : wanted;
  shown = list.answer ? tasks : [];
  body.ariaBusy = list.answer || list.error ? null : "true";
  show("#tasks > header .count", list.answer && matchCount(list.answer, totals));
  show("#tasks .filters", Object.entries(CHIPS).map(chip), view.type && pauseButton(view.type));
  show(
    "#tasks .toolbar",
    checkbox(tasks, "Select all on this page"),
    h("nav.tabs", { "aria-label": "Status" }, tabs),
  );
  show("#tasks .body", outdated(list), tasks.length ? rows(tasks.map(row)) : nothing(totals), pager(page));
  drawSelection(wanted);
}

function matchCount(page, totals) {
  const inWords = (count) => plural(count, "match", "matches");
  if (!isNarrowed())
    return (view.status || view.parent) && inWords(totals[view.status?.toUpperCase() ?? ""] ?? 0);
  if (page.next === null && !view.pages) return inWords(page.tasks.length);
  const { count, isPartial } = matches.answer ?? { count: page.tasks.length, isPartial: true };
  return isPartial ? `${inWords(count)} so far…` : inWords(count);
}

function chip([name, noun]) {
  const attributes = { "data-key": name, href: href({ [name]: null }), title: "Remove this filter" };
  return view[name] && h("a.button.cut", attributes, `× ${noun}: ${view[name]}`);
}

function nothing(totals) {
  if (list.error) return empty("The tasks could not be read", sentence(list.error.message));
  if (!list.answer || list.answer.isPartial) return empty(isNarrowed() ? "Searching…" : "Loading…");
  if (!totals[""] && !view.parent)
    return empty("The board is empty", "Add a task with ", h("code", 'swarm add --command "echo hello"'));
  return empty(
    "No task matches",
    view.q && "Search looks at ids, descriptions, labels, agents, notes, errors, payloads and results.",
  );
}

function pager(page) {
  const newer = view.pages && { pages: cursors().slice(0, -1).join() };
  const older = list.answer?.next && !page.isPartial && { pages: [...cursors(), page.next].join() };
  return (
    (view.pages || page?.next) &&
    h(
      "p.foot",
      { "data-key": "pager" },
      pageLink("← Newer", newer, "#tasks"),
      pageLink("Older →", older, "#tasks"),
    )
  );
}

function row(task) {
  const isRunning = ["CLAIMED", "IN_PROGRESS"].includes(task.state);
  const trouble = plain(task.trouble);
  const filter = (selector, name, value) =>
    h(selector, { href: href({ [name]: value }), title: `Show only this ${name}` }, value);
  return h(
    task.isGone ? "li.gone" : "li",
    { "data-key": task.task_id },
    checkbox([task], `Select ${task.task_id}`),
    status(task.state),
    h(
      "div.line",
      taskLink(task.task_id, task.title),
      isRunning && task.progress !== null && bar([["running", task.progress]]),
      task.labels.map((name) => filter("a.tag.cut.wide", "label", name)),
      trouble && h("span.muted.cut.trouble", { title: trouble }, trouble),
      task.result && h("span.mono.muted.cut.result", { title: task.result }, `→ ${task.result}`),
      task.title && !trouble && !task.result && h("span.mono.muted.cut.wide.end", task.task_id),
    ),
    filter("a.muted.cut.wide", "type", task.task_type),
    h("span.muted.cut.wide", task.agent),
    when(task.at),
  );
}

// Only over the checkboxes, so that a pointer left elsewhere on the list keeps the newest task first.
body.onpointermove = body.onpointerleave = ({ type, pointerType, clientX }) => {
  const edge = body.querySelector(".check")?.getBoundingClientRect().right;
  const was = isPointingAtCheckboxes;
  isPointingAtCheckboxes =
    type === "pointermove" && pointerType !== "touch" && clientX < edge + CHECKBOX_REACH;
  if (was && !isPointingAtCheckboxes) drawTasks();
};

bindSearch($("#tasks > header input"), "q");
$("#find").onclick = () => $("#tasks > header input").focus();
onSelectionChange(drawTasks);
