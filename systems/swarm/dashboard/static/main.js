// Wires the live connection and the address to the panels.

import { drawActivity } from "./activity.js";
import { onNavigate } from "./address.js";
import { connect, state } from "./api.js";
import { drawAttention } from "./attention.js";
import { drawLimits, drawPauses, drawSchedules, drawSpending } from "./controls.js";
import { $ } from "./dom.js";
import { drawFeed } from "./feed.js";
import { setClock } from "./format.js";
import { drawGraph } from "./graph.js";
import { drawJobs } from "./jobs.js";
import { warn } from "./notices.js";
import { followAll, refreshDue } from "./polling.js";
import { drawQueue } from "./queue.js";
import { drawReport } from "./report.js";
import { focus, show } from "./steady.js";
import { drawTable } from "./table.js";
import { drawTask } from "./task.js";
import { drawTasks } from "./tasks.js";
import { drawReplies, drawWorkers } from "./workers.js";

const PANELS = {
  board: [drawBoard],
  problem: [drawWarning],
  attention: [drawAttention, drawJobs, drawActivity],
  activity: [drawActivity],
  jobs: [drawJobs],
  workers: [drawWorkers],
  pauses: [drawPauses, drawTasks],
  queue: [drawQueue],
  landed: [drawQueue],
  limits: [drawLimits],
  schedules: [drawSchedules],
  spending: [drawSpending],
  replies: [drawReplies],
  feed: [drawFeed],
};
const CONNECTION = {
  live: { label: "Live" },
  stalled: {
    label: "Not responding",
    warning: "The server is not responding, so this page may be out of date.",
  },
  offline: {
    label: "Reconnecting…",
    warning: "The connection is lost, so this page may be out of date. Reconnecting…",
  },
  refused: {
    label: "Disconnected",
    warning: "The dashboard was restarted with another token. Open the URL that it printed.",
  },
};

let connection = null;

function drawBoard() {
  const folders = state.board.path.split("/");
  show("#path", folders.slice(folders.at(-2) === ".git" ? -3 : -2).join("/"));
  $("#path").title = state.board.path;
  $("#read-only").hidden = !state.board.read_only;
  document.body.classList.toggle("can-act", !state.board.read_only);
}

function drawWarning() {
  const problem =
    state.problem && `The board cannot be read, so this page may be out of date: ${state.problem}`;
  warn(CONNECTION[connection]?.warning ?? problem);
}

function drawPanels(panels) {
  for (const name of Object.keys(PANELS).filter((name) => name in panels)) {
    for (const draw of PANELS[name]) draw();
  }
}

function drawAll() {
  drawPanels(state);
  drawReport();
  drawGraph();
  drawTable();
  drawTasks();
  drawTask();
}

function onFrame(frame) {
  setClock(frame.now);
  Object.assign(state, frame);
  if ("board" in frame)
    drawAll(); // it says whether there are to be buttons
  else drawPanels(frame);
}

function onStatus(status) {
  if (status === connection) return;
  connection = status;
  show("#connection", CONNECTION[status].label);
  $("#connection").dataset.tone = status;
  document.body.classList.toggle("offline", status !== "live");
  drawWarning();
}

// A link with `data-shows` changes a card elsewhere on the page, and takes the person to it. One
// with `data-top` only scrolls there, and keeps the focus.
let followed = null;

addEventListener("click", (click) => {
  const link = click.target.closest("a[data-shows], a[data-top]");
  if (!link || click.ctrlKey || click.metaKey || click.shiftKey) return;
  followed = { ...link.dataset };
  if (link.hash === location.hash) goToDestination();
});

function goToDestination() {
  if (!followed) return;
  const destination = $(followed.shows ?? followed.top);
  if (followed.shows) focus(destination);
  if (followed.shows || destination.getBoundingClientRect().top < 0) destination.scrollIntoView();
  followed = null;
}

onNavigate(() => {
  followAll();
  drawAll();
  goToDestination();
});

const isWatched = () => !document.hidden && connection === "live";

connect(onFrame, onStatus);
followAll();
setInterval(() => isWatched() && refreshDue(), 100);
setInterval(() => isWatched() && drawAll(), 5000); // "2 min ago" ages without a frame
