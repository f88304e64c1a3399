// Talking to the server.

const token = new URLSearchParams(location.search).get("token");
const SLOWEST_RETRY = 3000;

/** The latest of each panel, by name. */
export const state = {};

async function call(path, options = {}) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${token}` } });
  const isJson = response.headers.get("Content-Type") === "application/json";
  const body = await (isJson ? response.json() : response.text());
  if (response.ok) return body;
  throw Object.assign(new Error(body.error?.message ?? body), { status: response.status });
}

export function get(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return call(`/api/${route}?${new URLSearchParams(given)}`);
}

export const post = (route, body) =>
  call(`/api/${route}`, { method: "POST", body: JSON.stringify(body) });

/** Stay connected. `onStatus` hears "live", "lost" or "refused". */
export function connect(onFrame, onStatus, pause = 250) {
  const socket = new WebSocket(`ws://${location.host}/api/live?${new URLSearchParams({ token })}`);
  socket.onopen = () => {
    pause = 250;
    onStatus("live");
  };
  socket.onmessage = (event) => onFrame(JSON.parse(event.data));
  socket.onclose = async () => {
    onStatus("lost");
    // A browser does not say why a WebSocket was refused, so ask again over HTTP.
    const refused = await get("posts").then(() => false, (error) => error.status === 401);
    if (refused) onStatus("refused");
    else setTimeout(connect, pause, onFrame, onStatus, Math.min(2 * pause, SLOWEST_RETRY));
  };
}
