// Throughput, waiting time and the timeline, over one span of time.

import { href, view } from "./address.js";
import { state } from "./api.js";
import { h } from "./dom.js";
import { compact, duration, now, number, plural, sum, timeOfDay } from "./format.js";
import { empty, status, tab } from "./parts.js";
import { show } from "./steady.js";

const WAIT_SCALES = [
  0.01, 0.1, 0.5, 2, 10, 30, 60, 120, 240, 600, 1200, 1800, 3600, 7200, 21600, 43200, 86400,
];

export function drawActivity() {
  if (!state.activity) return;
  const { spans, running, loading } = state.activity;
  const name = Object.hasOwn(spans, view.span) ? view.span : fittingSpan(spans);
  const span = spans[name];
  show("#activity .count", loading && "reading the journal…");
  show(
    "#activity .tabs",
    Object.keys(spans).map((each) => tab(each === name, { span: each }, each)),
  );
  show(
    "#activity .body",
    span && (span.buckets.length || running.length)
      ? h("div.charts", throughput(span), waiting(span), timeline(span, running))
      : empty(
          "No work in this time",
          "Throughput, waiting time and who ran what appear once a task is claimed.",
        ),
  );
}

/** The shortest span that holds most of the last day's work. */
function fittingSpan(spans) {
  const work = (name) => sum(spans[name].buckets.map((bucket) => bucket.completed + bucket.failed));
  const names = Object.keys(spans);
  return names.find((name) => work(name) >= 0.8 * work(names.at(-1)));
}

function throughput(span) {
  const perMinute = 60 / span.width;
  const peak = Math.max(1, ...span.buckets.map((each) => each.completed + each.failed)) * perMinute;
  const magnitude = 10 ** Math.floor(Math.log10(peak));
  const top = magnitude * [1, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= peak);
  const height = (count) => (100 * count * perMinute) / top;
  const block = (tone, x, count, below) =>
    h("rect", { tone, x: x + 0.12, width: 0.76, y: 100 - height(count + below), height: height(count) });
  const total = (name) => sum(span.buckets.map((bucket) => bucket[name]));
  return plot(span, {
    caption: [
      h("span.figure", number(total("completed"))),
      h("span.muted", `completed · ${plural(total("failed"), "attempt")} failed`),
    ],
    legend: "per minute",
    scale: [top, top / 2].map((value) => (value < 1 ? Number(value.toPrecision(2)) : compact(value))),
    describe: (bucket) => `${number(bucket.completed)} completed, ${number(bucket.failed)} failed`,
    marks: (buckets) =>
      buckets.map(({ x, completed, failed }) => [
        block("completed", x, completed, 0),
        block("failed", x, failed, completed),
      ]),
  });
}

function waiting(span) {
  const measured = span.buckets.filter((bucket) => "median" in bucket);
  const peak = Math.max(0, ...measured.map((bucket) => bucket.p95));
  const top = WAIT_SCALES.find((scale) => scale >= peak) ?? peak;
  const line = (buckets, name, tone) => {
    const points = buckets.filter((bucket) => name in bucket);
    const step = ({ x, [name]: seconds }, at) => {
      const y = 100 - (100 * seconds) / top;
      if (points[at - 1]?.x === x - 1) return `L${x + 0.5} ${y}`;
      return points[at + 1]?.x === x + 1 ? `M${x + 0.5} ${y}` : `M${x} ${y}h1`; // alone, it is a dash
    };
    return h("path", { tone, d: points.map(step).join("") });
  };
  const latest = measured.length ? duration(measured.at(-1).median) : "–";
  return plot(span, {
    caption: [h("span.figure", latest), h("span.muted", "latest wait")],
    legend: [
      h("span.status", { tone: "running" }, "median"),
      h("span.status", { tone: "p95" }, "95th percentile"),
    ],
    scale: [top, top / 2].map(duration),
    describe: (bucket) =>
      "median" in bucket ? `median ${duration(bucket.median)}, 95th ${duration(bucket.p95)}` : "no claims",
    marks: (buckets) => [line(buckets, "p95", "p95"), line(buckets, "median", "running")],
  });
}

/** The drawing is one unit wide for each bucket, and 100 high. */
function plot(span, { caption, legend, scale, describe, marks }) {
  const count = span.seconds / span.width;
  const start = (Math.floor(now() / span.width) + 1 - count) * span.width;
  const buckets = span.buckets
    .map((bucket) => ({ ...bucket, x: Math.round((bucket.at - start) / span.width) }))
    .filter(({ x }) => x >= 0 && x < count);
  const hover = (bucket) =>
    h(
      "rect.hover",
      { x: bucket.x, width: 1, height: 100 },
      h("title", `${timeOfDay(bucket.at)}: ${describe(bucket)}`),
    );
  const drawing = h(
    "svg",
    { viewBox: `0 0 ${count} 100`, preserveAspectRatio: "none", "aria-hidden": true },
    h("path.grid", { d: [0, 50, 100].map((y) => `M0 ${y}H${count}`).join("") }),
    h("g", marks(buckets)),
    h("g", buckets.map(hover)),
  );
  const heights = h(
    "div.scale",
    [...scale, 0].map((text) => h("span", text)),
  );
  return figure(caption, legend, h("div.plot", heights, drawing, axis(start, span.seconds)));
}

function timeline(span, running) {
  const start = now() - span.seconds;
  const lanes = new Map(Object.entries(span.lanes));
  const died = new Set(state.attention?.died.task_ids);
  for (const [agent, since, id] of running) {
    const run = [since, now(), id, died.has(id) ? "died" : "running", false];
    lanes.set(agent ?? "", [...(lanes.get(agent ?? "") ?? []), run]);
  }
  const percent = (seconds) => `${(100 * seconds) / span.seconds}%`;
  const attempt = ([from, to, id, outcome, several]) =>
    h("a", {
      href: href({ task: id }),
      tone: outcome,
      tabindex: -1,
      title: `${id}: ${outcome}${several ? ", among others" : `, ${duration(to - from)}`}`,
      style: { right: percent(start + span.seconds - to), width: percent(to - Math.max(from, start)) },
    });
  const lane = (agent) => [
    h("span.cut", { title: agent }, agent),
    h("div.lane", lanes.get(agent).map(attempt)),
  ];
  const agents = [...lanes.keys()].sort((a, b) => a.localeCompare(b, [], { numeric: true }));
  const legend = ["running", "completed", "failed", "held", "lost"].map(status);
  const body = h("div.lanes", agents.map(lane), axis(start, span.seconds));
  return h("div.timeline", figure(h("h3", "Who ran what"), legend, body));
}

const figure = (caption, legend, body) =>
  h("figure", h("figcaption.line", caption, h("span.legend.end", legend)), body);

function axis(start, seconds) {
  const marks = [0, 1, 2].map((third) => timeOfDay(start + (third * seconds) / 3));
  return h(
    "div.axis",
    [...marks, "now"].map((text) => h("span", text)),
  );
}
