// Wires the live connection to the panels.

import { drawActivity } from "./activity.js";
import { connect, state } from "./api.js";
import { drawAttention } from "./attention.js";
import { $ } from "./dom.js";
import { drawFeed } from "./feed.js";
import { setClock } from "./format.js";
import { drawJobs, drawReplies, drawWorkers } from "./sidebar.js";
import { refreshTask } from "./task.js";
import { drawTasks, refreshTasks } from "./tasks.js";

const PANELS = {
  board: drawBoard,
  problem: drawProblem,
  attention: drawAttention,
  summary: drawTasks,
  activity: drawActivity,
  jobs: drawJobs,
  workers: drawWorkers,
  replies: drawReplies,
  feed: drawFeed,
};
const CONNECTION = { live: "Live", lost: "Reconnecting…", refused: "Disconnected" };

function drawBoard() {
  $("#path").textContent = state.board.path.split("/").slice(-2).join("/");
  $("#path").title = state.board.path;
  $("#read-only").hidden = !state.board.read_only;
  document.body.classList.toggle("read-only", state.board.read_only);
}

function drawProblem() {
  warn(state.problem && `The board cannot be read, so this page may be out of date: ${state.problem}`);
}

function warn(text) {
  $("#problem").hidden = !text;
  $("#problem").textContent = text;
}

function draw(panels) {
  for (const [name, drawPanel] of Object.entries(PANELS)) {
    if (name in panels) drawPanel();
  }
}

function onFrame(frame) {
  setClock(frame.now);
  Object.assign(state, frame);
  draw(frame);
}

function onStatus(status) {
  $("#connection").textContent = CONNECTION[status];
  $("#connection").dataset.tone = status;
  document.body.classList.toggle("offline", status !== "live");
  if (status === "refused") warn("The dashboard was restarted with another token. Open the URL that it printed.");
}

const isWatched = () => !document.hidden && !document.body.classList.contains("offline");

function refresh() {
  if (!isWatched()) return;
  refreshTasks();
  refreshTask();
}

connect(onFrame, onStatus);
refresh();
setInterval(refresh, 250);
setInterval(() => isWatched() && draw(state), 5000); // "2 min ago" ages without a frame
