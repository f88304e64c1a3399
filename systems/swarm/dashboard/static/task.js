// One task's page. It lies over the dashboard, at the address `#task=ID`.

import { get } from "./api.js";
import { $, h, render } from "./dom.js";
import { ago, date, duration, number, sentence } from "./format.js";
import { actions, bar, empty, rows, said, status, tag, taskLink } from "./parts.js";
import { showOnly } from "./tasks.js";

const ESCAPE_CODES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

const dialog = $("#task");
const wanted = () => new URLSearchParams(location.hash.slice(1)).get("task");
let due = 0;

/** A log grows without a change to the board, so an open page is polled. */
export function refreshTask() {
  if (performance.now() >= due) load();
}

async function load() {
  const [id, began] = [wanted(), performance.now()];
  if (id === null) return dialog.close();
  due = Infinity;
  const content = await get("task", { id }).then(page, (error) => [
    heading(id),
    empty("This task cannot be shown", sentence(error.message)),
  ]);
  due = performance.now() + Math.max(800, 30 * (performance.now() - began));
  if (id !== wanted()) return;
  render(dialog, h("article", { "data-key": id }, content));
  if (!dialog.open) dialog.showModal();
}

function close() {
  history.pushState(null, "", location.search);
  dialog.close();
}

const heading = (id, state) =>
  h("div.line", {}, state && tag(state), h("span.mono.muted.cut", {}, id), h("button.quiet.end", { onclick: close }, "Close"));

function page(task) {
  const [title, ...rest] = task.description.trim().split("\n");
  const note = task.actions[0] !== "retry" && h("input", { placeholder: "An answer or a reason (optional)", "aria-label": "Note" });
  const { fraction, message } = (task.lapses_at && task.progress) ?? {};
  const why = task.status !== "COMPLETED" && task.why.replace(/^nothing: /, "");
  const list = (name, heading, item) => {
    const [shown, total] = [task[name].length, task.totals[name]];
    return section(total > shown ? `${heading} (${shown} of ${number(total)})` : heading, shown > 0 && rows(task[name].map(item)));
  };
  return [
    h(
      "header",
      {},
      heading(task.task_id, task.status),
      h("h2.prose", {}, title || task.task_id),
      why && h("p.muted.prose", {}, sentence(why)),
      fraction != null && bar([["running", fraction]]),
      message && h("p.prose", {}, message),
    ),
    actions(task.actions, task.task_id, note),
    rest.length > 0 && h("p.prose", {}, rest.join("\n").trim()),
    facts(task),
    list("depends_on", "Waits for", (other) => h("li.line", {}, status(other.status ?? "missing"), taskLink(other.task_id))),
    ["Payload", "Argv", "Result"].map((name) => {
      const text = task[name.toLowerCase()];
      return section(name, text && h("pre", {}, text));
    }),
    list("attempts", "Attempts", attempt),
    list("notes", "Notes", (each) => said(null, h("b.cut", {}, each.author ?? "Note"), each.at, h("p.prose", {}, each.text))),
    section("Log", task.log && h("pre.log", {}, h("span", {}, task.log.replace(ESCAPE_CODES, "")))),
  ];
}

const section = (title, body) => body && h("section", { "data-key": title }, h("h3", {}, title), body);

function facts(task) {
  const moment = (at) => at && h("span", { title: date(at) }, ago(at));
  const filter = (name, value) => {
    const onclick = (event) => {
      event.preventDefault();
      close();
      showOnly({ [name]: value });
    };
    return value && [h("a", { href: "#", onclick }, value), " "];
  };
  const known = {
    "Type": filter("type", task.task_type),
    "Priority": String(task.priority),
    "Job": filter("parent", task.parent_id),
    "Waits for the job": filter("parent", task.after_children_of),
    "Labels": task.labels.length && task.labels.map((name) => filter("label", name)),
    "Agent": task.claimed_by,
    "Assignee": task.assignee,
    "Action": task.action,
    "Approved by": task.approval?.approved_by,
    "Resources": task.resources.join(", "),
    "Timeout": task.timeout && duration(task.timeout),
    "Retries": task.max_retries && `${Math.min(task.failures, task.max_retries)} of ${task.max_retries} used`,
    "Posted": moment(task.created_at),
    "Not before": moment(task.run_at),
    "Started": moment(task.started_at),
    "Last heard from": moment(task.lapses_at && task.claimed_at),
    "Claim lapses": moment(task.lapses_at),
    "Finished": moment(task.finished_at),
  };
  const fact = ([name, value]) => Boolean(value) && h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { "data-key": "facts" }, Object.entries(known).map(fact));
}

function attempt({ outcome, agent_id, started_at, ended_at, error, traceback }) {
  const took = started_at && h("span.muted", {}, duration(ended_at - started_at));
  return said(
    null,
    [status(outcome), h("b.cut", {}, agent_id), took],
    ended_at,
    error && h("p.prose", {}, error),
    traceback && h("details", {}, h("summary", {}, "Traceback"), h("pre", {}, traceback)),
  );
}

dialog.oncancel = close;
// Not `onclick`, which also fires when a selection is dragged out over the backdrop.
dialog.onmousedown = (event) => {
  if (event.clientX < dialog.getBoundingClientRect().left) close();
};
addEventListener("hashchange", load);
addEventListener("acted", load);
