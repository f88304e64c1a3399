// The message feed. A frame has only the newest posts; what came between two frames is fetched.

import { get, state } from "./api.js";
import { h } from "./dom.js";
import { toast } from "./notices.js";
import { empty, rows, said, tag } from "./parts.js";
import { show } from "./steady.js";

const KEPT = 500;

let posts = []; // newest first, with none missing between them
let hasOlder = false;
let lastFrame = null;
let isBusy = false;

export function drawFeed() {
  if (lastFrame !== state.feed && !isBusy) oneAtATime(catchUp).catch(() => {}); // the next drawing retries
  const onclick = () => isBusy || oneAtATime(loadEarlier).catch((error) => toast(error.message));
  show(
    "#feed .body",
    posts.length
      ? rows(posts.map(post))
      : empty("No messages", "What agents and people post in public appears here."),
    hasOlder && h("p.foot", h("button.quiet", { onclick }, "Earlier messages")),
  );
}

async function oneAtATime(work) {
  isBusy = true;
  await work().finally(() => (isBusy = false));
  drawFeed();
}

async function catchUp() {
  const frame = state.feed;
  const newest = posts[0]?.seq ?? (lastFrame ? 0 : Infinity);
  let { posts: fresh, older } = frame;
  while (older > newest && fresh.length < KEPT) {
    const page = await get("posts", { before: fresh.at(-1).seq });
    [fresh, older] = [[...fresh, ...page.posts], page.older];
  }
  const known = posts.filter(({ seq }) => seq <= older);
  const joins = known[0]?.seq === older;
  const all = joins ? [...fresh, ...known] : fresh;
  const limit = Math.max(KEPT, posts.length);
  hasOlder = all.length > limit || (joins ? hasOlder : older !== null);
  [posts, lastFrame] = [all.slice(0, limit), frame];
}

async function loadEarlier() {
  const page = await get("posts", { before: posts.at(-1).seq });
  [posts, hasOlder] = [[...posts, ...page.posts], page.older !== null];
}

function post({ seq, at, sender, post_type, channel, content }) {
  const heading = [
    h("b.cut", sender),
    post_type !== "status" && tag(post_type),
    channel && h("span.muted.cut", `#${channel}`),
  ];
  return said(seq, heading, at, h("p.prose", content));
}
