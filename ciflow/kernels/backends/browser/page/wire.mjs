// Messages to and from the server. server.py describes the format.

const ALIGNMENT = 8;
const SMALL_BYTES = 1 << 18;
const LARGE_BYTES = 1 << 22;
const aligned = (size) => Math.ceil(size / ALIGNMENT) * ALIGNMENT;
const sizeOf = (part) => part.byteLength ?? part.size;

const { fetch } = globalThis; // as it is before a library wraps it
const ask = (route, body) => fetch(new URL(route, import.meta.url), { method: "POST", body });

// A request takes milliseconds, which is longer than most calls. A proxy may drop a socket, so it gets none.
const socket = location.protocol === "http:" && new WebSocket(new URL("socket", import.meta.url.replace(/^http/, "ws")));
const { OPEN } = WebSocket;

/** It waits for the server's receipt, so that a crash in the next call cannot lose the message. */
function sendOnSocket(parts, size) {
  const bytes = new Uint8Array(size);
  let offset = 0;
  for (const part of parts) {
    bytes.set(part, offset);
    offset += part.length;
  }
  return new Promise((resolve, reject) => {
    socket.onmessage = resolve;
    socket.onclose = () => reject(new Error("the connection to ciflow was closed"));
    socket.send(bytes);
  });
}

function encode({ head, blobs = [] }) {
  const text = new TextEncoder().encode(JSON.stringify({ head, sizes: blobs.map(sizeOf) }));
  const length = new DataView(new ArrayBuffer(ALIGNMENT));
  length.setUint32(0, text.length, true);
  const padded = (part) => [part, new Uint8Array(aligned(sizeOf(part)) - sizeOf(part))];
  return [new Uint8Array(length.buffer), ...[text, ...blobs].flatMap(padded)];
}

function decode(buffer) {
  const length = new DataView(buffer).getUint32(0, true);
  const text = new TextDecoder().decode(new Uint8Array(buffer, ALIGNMENT, length));
  const revive = (_, value) => (value?.$number ? Number(value.$number) : value); // it slows parsing tenfold
  const { head, sizes } = JSON.parse(text, text.includes("$number") ? revive : undefined);
  let offset = ALIGNMENT + aligned(length);
  const blobs = sizes.map((size) => {
    const blob = new Uint8Array(buffer, offset, size);
    offset += aligned(size);
    return blob;
  });
  return { head, blobs };
}

/** Claims the run for this page. The request stays open: the server sees it close when the page dies. */
export async function claim() {
  const response = await ask("alive");
  response.arrayBuffer().catch(() => {});
  return response.ok;
}

/** Sends a message of `head` and `blobs`, each a Uint8Array or a Blob. */
export async function post(message) {
  const parts = encode(message);
  const size = parts.reduce((sum, part) => sum + sizeOf(part), 0);
  const isSmall = size <= SMALL_BYTES && parts.every((part) => part instanceof Uint8Array);
  if (isSmall && socket.readyState === OPEN) return sendOnSocket(parts, size);
  await (await ask("post", new Blob(parts))).arrayBuffer();
  // A Blob's bytes stay in the browser's own process until it is collected, which may take long.
  if (message.blobs?.some((blob) => sizeOf(blob) > LARGE_BYTES)) globalThis.gc?.();
}

export async function next() {
  for (;;) {
    const message = decode(await (await ask("next")).arrayBuffer());
    if (!message.head.wait) return message;
  }
}
