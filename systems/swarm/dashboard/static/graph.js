// The dependency graph of the job that the list is filtered by.

import { href, noFilters, view } from "./address.js";
import { $, h } from "./dom.js";
import { label, number, plural } from "./format.js";
import { layOut } from "./layout.js";
import { absent, outdated, status, tab, taskLink } from "./parts.js";
import { Poller } from "./polling.js";
import { show } from "./steady.js";

const NAMED = { columnStep: 184, width: 152, rowStep: 27, height: 22 };
const MARGIN = 16;
const GROUPS = { rest: "more of this job", before: "more before it", after: "more after it" };
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const LEGEND = ["completed", "running", "pending", "stuck", "held", "failed"];

const graph = new Poller({
  wanted: () => (view.parent ? { parent: view.parent } : null),
  async load(query, ask) {
    const found = await ask("graph", query);
    found.nodes = found.nodes.map((node) => (node.kind ? groupNode(node) : taskNode(node)));
    return { ...found, ...(found.edges.length > 0 && layOut(found.nodes.length, found.edges)) };
  },
  draw: drawGraph,
});
let tabStop = null; // the key of the one node that Tab reaches; arrow keys lead to the others
let pointedAt = null; // the key of the node whose edges are highlighted
let scrolledFor = null;

export function drawGraph() {
  const found = graph.answer;
  $("#job").hidden = !view.parent;
  show("#job h2", view.parent);
  show("#job .blockers", found && blockers(found));
  show("#graph .count", found?.places && extent(found));
  show(
    "#graph .tabs",
    found?.places && [
      tab(!view.overview, { overview: null }, "Names"),
      tab(Boolean(view.overview), { overview: 1 }, "Overview"),
    ],
  );
  $("#graph header").hidden = !found?.places;
  show("#graph .body", outdated(graph), content(found));
  if (found?.places) scrollToFirstUnfinished(found);
}

const taskNode = ({ task_id, title, state, is_outside }) => ({
  key: `task ${task_id}`,
  text: title || task_id,
  remarks: [task_id, label(state), is_outside && "Outside this job"],
  changes: { task: task_id },
  state,
  is_outside,
});

/** One node for many tasks. */
const groupNode = ({ kind, name, size }) => ({
  key: `${kind} ${name}`,
  text: kind === "job" ? `Job ${name}` : `${number(size)} ${GROUPS[kind]}`,
  remarks: [plural(size, "task")],
  changes: kind === "job" ? { ...noFilters, parent: name } : {},
  state: "GROUP",
  is_outside: kind !== "rest",
});

function content(found) {
  if (!found) return absent(graph, "The graph cannot be shown");
  if (!found.children) return h("p.foot", "This job has no tasks.");
  if (!found.places) {
    const shown = plural(found.nodes.length, "task");
    const whole = found.has_all_edges && found.nodes.length === found.children;
    return h(
      "p.foot",
      `${whole ? "The tasks of this job" : `The ${shown} that were looked at`} have no dependencies or dependents.`,
    );
  }
  return [
    h("div.graph", { "data-key": "graph", onkeydown: (event) => step(event, found) }, drawing(found)),
    h("p.foot.legend", LEGEND.map(status)),
  ];
}

function extent({ nodes, children, has_all_edges }) {
  const shown = nodes.filter((node) => !node.is_outside && node.state !== "GROUP").length;
  const tasks =
    shown < children ? `${number(shown)} of ${plural(children, "task")}` : plural(children, "task");
  return has_all_edges ? tasks : `${tasks}; some edges may be left out`;
}

function blockers({ blockers, blockers_in_all }) {
  const blocker = ({ task_id, title, state, holds_up, is_exact }) =>
    h(
      "li.line",
      { "data-key": task_id },
      status(state),
      taskLink(task_id, title),
      h("span.muted", `holds up ${is_exact ? "" : "at least "}${plural(holds_up, "task")}`),
    );
  const unnamed = blockers_in_all - blockers.length;
  return [blockers.map(blocker), unnamed > 0 && h("li.muted", `and ${number(unnamed)} more`)];
}

/** An arrow key moves the focus to the nearest node in its direction. */
function step(event, { nodes, places }) {
  const from = places[nodes.findIndex((node) => node.key === event.target.dataset.key)];
  if (!from || !Object.hasOwn(STEPS, event.key)) return;
  event.preventDefault();
  const [right, down] = STEPS[event.key];
  const distance = ({ column, row }) => {
    const [x, y] = [column - from.column, row - from.row];
    return x * right + y * down > 0 && !(down && x) ? 1000 * Math.abs(x) + Math.abs(y) : Infinity;
  };
  const distances = places.map(distance);
  const nearest = Math.min(...distances);
  if (nearest < Infinity) event.currentTarget.querySelectorAll(".node")[distances.indexOf(nearest)].focus();
}

function sizesFor({ columns }) {
  if (!view.overview) return NAMED;
  const columnStep = Math.min(($("#job").clientWidth - 2 * MARGIN - 2) / columns, NAMED.columnStep);
  return { columnStep, width: Math.max(columnStep * 0.5, 1), rowStep: 14, height: 10 };
}

function drawing({ nodes, edges, places, columns, rows }) {
  const { columnStep, width, rowStep, height } = sizesFor({ columns });
  const boxes = places.map(({ column, row }) => ({
    left: column * columnStep,
    top: row * rowStep,
    width,
    height,
  }));
  const path = (kind, test) => {
    const chosen = edges.filter(([from, to]) => test(nodes[from], nodes[to]));
    return h(`path.${kind}`, { d: chosen.map(([from, to]) => curve(boxes[from], boxes[to])).join("") });
  };
  const paths = [
    ...["met", "unmet", "blocking"].map((kind) => path(kind, (from, to) => kindOfEdge(from, to) === kind)),
    path("pointed", (from, to) => [from.key, to.key].includes(pointedAt)),
  ];
  const stop = nodes.find((node) => node.key === tabStop) ?? nodes[0];
  const size = { width: (columns - 1) * columnStep + width, height: (rows - 1) * rowStep + height };
  return h(
    view.overview ? "div.overview" : "div",
    { style: inPixels(size) },
    h("svg", { "aria-hidden": true }, paths),
    nodes.map((node, at) => nodeLink(node, boxes[at], node === stop)),
  );
}

const inPixels = (lengths) =>
  Object.fromEntries(Object.entries(lengths).map(([name, px]) => [name, `${px}px`]));

function kindOfEdge(from, to) {
  if (from.state === "COMPLETED") return "met";
  const isInTheWay = ["FAILED", "HELD", "CANCELLED", "STUCK"].includes(from.state);
  return to.state === "STUCK" && isInTheWay ? "blocking" : "unmet";
}

function curve(from, to) {
  const [x1, y1] = [from.left + from.width, from.top + from.height / 2];
  const [x2, y2] = [to.left, to.top + to.height / 2];
  return `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
}

function nodeLink({ key, text, remarks, changes, state, is_outside }, box, isTabStop) {
  const pointAt = (wanted) => () => {
    pointedAt = wanted;
    drawGraph();
  };
  const attributes = {
    "data-key": key,
    href: href(changes),
    title: [text, ...remarks].filter(Boolean).join("\n"),
    "aria-label": `${text}: ${label(state)}`,
    tabindex: isTabStop ? 0 : -1,
    tone: state,
    style: inPixels(box),
    onpointerenter: pointAt(key),
    onpointerleave: pointAt(null),
    onfocus: () => pointAt((tabStop = key))(),
  };
  return h(is_outside ? "a.node.cut.outside" : "a.node.cut", attributes, !view.overview && text);
}

/** A wide graph opens where the work has got to, and is then left where the person puts it. */
function scrollToFirstUnfinished({ nodes, places }) {
  const key = `${view.parent} ${view.overview}`;
  if (scrolledFor === key) return;
  scrolledFor = key;
  const unfinished = places.filter((_, at) => nodes[at].state !== "COMPLETED").map((place) => place.column);
  if (unfinished.length) $("#job .graph").scrollLeft = (Math.min(...unfinished) - 0.5) * NAMED.columnStep;
}

addEventListener("resize", drawGraph);
