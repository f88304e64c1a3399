// One task's page. It lies over the dashboard while the address names a task.

import { VERBS, acceptClick, outcomes } from "./actions.js";
import { closeTask, go, href, view } from "./address.js";
import { changeList, content, diffOf } from "./content.js";
import { $, h } from "./dom.js";
import { ago, date, dotted, duration, money, number, plain, plural, sentence } from "./format.js";
import { form, isQuestion, question } from "./form.js";
import { moveNoticesTo } from "./notices.js";
import { absent, bar, jobLink, outdated, rows, said, section, status, tag, taskLink } from "./parts.js";
import { Poller } from "./polling.js";
import { awaitsDecision, hasChanged, known, load, noteRead, noteRefusal } from "./reading.js";
import { focus, show } from "./steady.js";

const dialog = $("#task");
let openId; // of the task that the page shows, or last showed
let wholeId; // of the task of which the person has asked to see all
let hasOfferedField = false; // focus goes to the field for an answer once for each opening
let drawnLog = {};

const open = new Poller({
  wanted: () => (view.task ? { id: view.task, whole: view.task === wholeId || null } : null),
  async load({ id, whole }, ask) {
    const task = await load(id, whole, ask);
    if (!hasChanged(task)) noteRead(task);
    return task;
  },
  draw: drawTask,
});

export function drawTask() {
  if (!view.task) return hide();
  if (view.task !== openId || !dialog.open) [openId, hasOfferedField, drawnLog] = [view.task, false, {}];
  const task = open.answer?.task_id === view.task && open.error?.status !== 404 ? open.answer : null;
  const body = task ? [outdated(open), sections(task)] : absent(open, "This task cannot be shown");
  const close = h("button.quiet.end", { "data-key": "close", onclick: closeTask }, "Close");
  show(
    "#task article",
    h("div.line.title-bar", task && tag(task.state), h("span.mono.muted.cut", view.task), close),
    h("div.sections", { "data-key": view.task }, body),
  );
  if (!dialog.open) {
    moveNoticesTo(dialog);
    dialog.showModal();
  }
  const field = $("#task textarea");
  if (!field || hasOfferedField) return;
  hasOfferedField = true;
  // A dialog opens with focus on "Close". On a touch screen, the keyboard would cover the question.
  if ((isQuestion(task) || field.value) && !matchMedia("(pointer: coarse)").matches) focus(field);
}

function hide() {
  if (!dialog.open) return;
  dialog.close();
  moveNoticesTo(document.body);
  // The browser returns focus to the link that opened the task, unless that is gone.
  if (!$("main").contains(document.activeElement)) {
    const link = [...document.querySelectorAll("main a.name")].find((each) => each.title === openId);
    focus(link ?? $("#attention"));
  }
}

function showAll() {
  wholeId = view.task;
  open.follow();
}

/** What is to be decided comes before the buttons. Otherwise the outcome comes first. */
function sections(task) {
  const [firstLine, ...rest] = task.description.trim().split("\n");
  const diff = diffOf(task, task.task_id === wholeId, drawTask);
  const isCut = !task.digest || diff?.isCut;
  const cut = h(
    "p.line",
    { "data-key": "cut" },
    "Some of this is cut.",
    h("button", { onclick: showAll }, "Show all"),
  );
  const toRun = [content(task), section("Changes to review", diff?.body), isCut && cut];
  const list = (name, heading, item) => {
    const { shown, total } = task[name];
    const extent = total > shown.length && `${shown.length} of ${number(total)}`;
    return section(heading, shown.length > 0 && rows(shown.map(item)), extent);
  };
  const linked = (other) => h("li.line", status(other.state), taskLink(other.task_id, other.title));
  return [
    heading(task, firstLine),
    hasChanged(task) && changes(task),
    rest.length > 0 && h("p.prose", { "data-key": "description" }, rest.join("\n").trim()),
    awaitsDecision(task) && h("div.sections.to-decide", { "data-key": "to decide" }, toRun),
    form(task, diff?.commit, drawTask),
    list("stuck_behind", "Stuck behind", linked),
    output(task),
    section("Result", task.result && h("pre", task.result.text), task.result?.is_prose && "text"),
    list("steps", "Steps", step),
    facts(task),
    !awaitsDecision(task) && toRun,
    list("depends_on", "Waits for", linked),
    list("dependents", "Needed by", linked),
    list("notes", "Notes", note),
    list("attempts", "Attempts", attempt),
  ];
}

function heading(task, firstLine) {
  const { fraction, message } = ((task.lapses_at || task.state === "LANDING") && task.progress) || {};
  const why =
    !["COMPLETED", "LANDING"].includes(task.state) &&
    !isQuestion(task) &&
    plain(task.why).replace(/^(nothing|it is [A-Z]+): /, "");
  return h(
    "header",
    h("h2.prose", firstLine || task.title || task.task_id),
    why && words(why.replace(/^it/, "It"), task.status === "FAILED" ? ".why.error" : ".why.muted"),
    fraction != null && bar([["running", fraction]]),
    message && words(sentence(plain(message))),
  );
}

/** Several lines are usually a program's output, which needs its own alignment. */
const words = (text, classes = "") => h(`${text.trim().includes("\n") ? "pre" : "p"}.prose${classes}`, text);

/** It stays, and decisions are refused, until the person says that they have read it. */
function changes(task) {
  const { refused } = known(task.task_id) ?? {};
  const accept = () => {
    noteRead(task);
    task.changes = null;
    drawTask();
    open.reload();
  };
  const onclick = (click) => acceptClick(click) && accept();
  return h(
    "section.changes",
    { "data-key": "changes", role: "alert" },
    h(
      "b",
      refused
        ? `Not ${VERBS[refused].done.toLowerCase()}: this task changed after you saw it.`
        : "This task has changed since you saw it.",
    ),
    changeList(task),
    h("p", h("button", { "data-means": `accept ${task.digest}`, onclick }, "I have read the change")),
  );
}

/** While some of it is selected, it stands still. */
function output(task) {
  const element = $("#task .log");
  const isSelected = element && !getSelection().isCollapsed && getSelection().containsNode(element, true);
  if (!isSelected) drawnLog = { text: plain(task.log), isCut: task.is_log_cut };
  const isLive = task.lapses_at && task.state !== "DIED";
  const remarks = [isLive && (isSelected ? "paused while selected" : "live"), drawnLog.isCut && "its end"];
  const cut = drawnLog.isCut && h("span.muted", "[Earlier output is left out]\n");
  const body = drawnLog.text && h("pre.log", h("span", cut, drawnLog.text));
  return section("Output", body, dotted(...remarks));
}

function note({ author, at, text, question: asked, asked_by }) {
  const heading = [h("b.cut", author ?? "Someone"), asked && h("span.muted", "answered")];
  return said(null, heading, at, asked && question(asked_by, asked), words(plain(text)));
}

function step({ kind, name, started_at, ended_at, result, question, until }) {
  const isOver = ended_at !== null;
  const bodies = {
    step: () => h("p.prose.mono", `→ ${result}`),
    ask: () => [h("p.prose", plain(question)), isOver && h("p.prose.mono", `→ ${result}`)],
    sleep: () => !isOver && h("p", `It wakes ${ago(until)}.`),
    submit: () => h("p.line", "Subtask", taskLink(result)),
    map: () => h("p.line", "Job", jobLink(result)),
  };
  const heading = [
    h("b.status.cut", { tone: isOver ? "completed" : "held" }, name),
    h("span.muted", isOver ? duration(ended_at - started_at) : "waiting"),
  ];
  return said(null, heading, ended_at ?? started_at, bodies[kind]());
}

function facts(task) {
  const moment = (at) => at && h("span", { title: date(at) }, ago(at));
  const filter = (name, value) => [
    h("a", { href: href({ task: null, [name]: value }), "data-shows": "#tasks" }, value),
    " ",
  ];
  const resource = ({ name, slot }) => (slot === null ? name : `${name} (slot ${slot})`);
  const byName = {
    Type: filter("type", task.task_type),
    Priority: String(task.priority),
    Job: task.parent_id && jobLink(task.parent_id),
    Children: task.children && jobLink(task.task_id, plural(task.children, "task")),
    "Waits for the job": task.after_children_of && jobLink(task.after_children_of),
    Labels: task.labels.length && task.labels.map((name) => filter("label", name)),
    Agent: task.claimed_by,
    Assignee: task.assignee,
    Action: task.action,
    "Approved by": task.approval?.approved_by,
    Resources: task.resources.map(resource).join(", "),
    "Unique key": task.unique,
    Branch: task.branch,
    Timeout: task.timeout && duration(task.timeout),
    Retries: task.max_retries && `${Math.min(task.failures, task.max_retries)} of ${task.max_retries} used`,
    Posted: moment(task.created_at),
    "Not before": moment(task.run_at),
    Started: moment(task.started_at),
    "Last heard from": moment(task.lapses_at && task.claimed_at),
    "Claim lapses": moment(task.state !== "DIED" && task.lapses_at),
    Finished: moment(task.finished_at),
  };
  const fact = ([name, value]) => Boolean(value) && h("div", h("dt", name), h("dd", value));
  return h("dl", { "data-key": "facts" }, Object.entries(byName).map(fact));
}

function attempt({ outcome, agent_id, started_at, ended_at, error, traceback, usage }) {
  const { cost, tokens, session_id } = usage ?? {};
  const figures = [
    started_at && duration(ended_at - started_at),
    cost != null && `cost ${money(cost)}`,
    tokens != null && plural(tokens, "token"),
  ];
  return said(
    null,
    [status(outcome), h("b.cut", agent_id), h("span.muted", dotted(...figures))],
    ended_at,
    session_id && h("p.muted", "Session ", h("code", session_id)),
    error && words(plain(error)),
    traceback && h("details", h("summary", "Traceback"), h("pre", plain(traceback))),
  );
}

outcomes.addEventListener("done", ({ detail: { target } }) => {
  if (view.task !== target) return;
  if (open.answer) open.answer.changes = null;
  drawTask();
  open.reload();
});
outcomes.addEventListener("refused", ({ detail }) => {
  noteRefusal(detail);
  if (view.task === detail.target) open.reload();
  else go({ task: detail.target });
});
dialog.oncancel = (event) => {
  event.preventDefault();
  closeTask();
};
// Not `onclick`, which also fires when a selection is dragged out over the backdrop.
dialog.onmousedown = (event) => {
  if (event.clientX < dialog.getBoundingClientRect().left) closeTask();
};
