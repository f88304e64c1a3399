// Talking to the server.

const token = new URLSearchParams(location.search).get("token");
const READ_TIMEOUT = 15_000;
const WRITE_TIMEOUT = 40_000; // longer than the server waits for the board's lock
const DOWNLOAD_TIMEOUT = 900_000;
const SILENCE = 4000; // the server sends a frame about every second
const LONGEST_SILENCE = 15_000;
const SLOWEST_RETRY = 2000;

/** The latest of each panel, by name. */
export const state = {};

/** An error has the `status` and `code` of the server's answer, or neither if none came. */
async function call(path, timeout, options = {}) {
  let response, body;
  try {
    const headers = { Authorization: `Bearer ${token}` };
    response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(timeout) });
    const type = response.headers.get("Content-Type");
    if (type?.startsWith("text/csv")) body = await response.blob();
    else body = await (type === "application/json" ? response.json() : response.text());
  } catch {
    throw new Error("the server does not answer");
  }
  if (response.ok) return body;
  throw Object.assign(new Error(body.error?.message ?? body), {
    status: response.status,
    code: body.error?.code,
  });
}

export function get(route, query = {}, timeout = READ_TIMEOUT) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return call(`/api/${route}?${new URLSearchParams(given)}`, timeout);
}

/** Save an answer as a file. A plain link would leave the token in the browser's list of downloads. */
export async function download(route, query, name) {
  const url = URL.createObjectURL(await get(route, query, DOWNLOAD_TIMEOUT));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(URL.revokeObjectURL, READ_TIMEOUT, url);
}

export const post = (route, body) =>
  call(`/api/${route}`, WRITE_TIMEOUT, { method: "POST", body: JSON.stringify(body) });

/** Stay connected. `onStatus` is told "live", "stalled", "offline" or "refused". */
export function connect(onFrame, onStatus, pause = 250) {
  const socket = new WebSocket(`ws://${location.host}/api/live?${new URLSearchParams({ token })}`);
  let timers = [];

  function expectFrame() {
    timers.forEach(clearTimeout);
    timers = [setTimeout(onStatus, SILENCE, "stalled"), setTimeout(reconnect, LONGEST_SILENCE)];
  }

  async function reconnect() {
    timers.forEach(clearTimeout);
    socket.onmessage = socket.onclose = null; // over a dead link, closing can take minutes
    socket.close();
    onStatus("offline");
    // A browser does not say why a WebSocket was refused, so ask again over HTTP.
    const isRefused = await get("posts").then(
      () => false,
      (error) => error.status === 401,
    );
    if (isRefused) onStatus("refused");
    else setTimeout(connect, pause, onFrame, onStatus, Math.min(2 * pause, SLOWEST_RETRY));
  }

  socket.onmessage = (event) => {
    pause = 250;
    expectFrame();
    onStatus("live");
    onFrame(JSON.parse(event.data));
  };
  socket.onclose = reconnect;
  expectFrame();
}
