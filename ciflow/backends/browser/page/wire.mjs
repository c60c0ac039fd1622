// Messages to and from the server. wire.py describes the format.

const ALIGNMENT = 8;
const LARGE_BYTES = 1 << 22;
const aligned = (size) => Math.ceil(size / ALIGNMENT) * ALIGNMENT;

const { fetch } = globalThis; // as it is before a library wraps it
const ask = (route, body) => fetch(new URL(route, import.meta.url), { method: "POST", body });

function encode({ head, blobs = [] }) {
  const text = new TextEncoder().encode(JSON.stringify({ head, sizes: blobs.map((blob) => blob.byteLength) }));
  const parts = [text, ...blobs];
  const data = new Uint8Array(parts.reduce((size, part) => size + aligned(part.byteLength), ALIGNMENT));
  new DataView(data.buffer).setUint32(0, text.length, true);
  let offset = ALIGNMENT;
  for (const part of parts) {
    data.set(part, offset);
    offset += aligned(part.byteLength);
  }
  return data;
}

function decode(buffer) {
  const length = new DataView(buffer).getUint32(0, true);
  const text = new TextDecoder().decode(new Uint8Array(buffer, ALIGNMENT, length));
  const { head, sizes } = JSON.parse(text, (_, value) => (value?.$number ? Number(value.$number) : value));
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

/** Sends a message of `head` and Uint8Array `blobs`. */
export async function post(message) {
  await (await ask("post", new Blob([encode(message)]))).arrayBuffer();
  // A Blob's bytes stay in the browser's own process until it is collected, which nothing else hastens.
  if (message.blobs?.some((blob) => blob.byteLength > LARGE_BYTES)) globalThis.gc?.();
}

export async function next() {
  for (;;) {
    const message = decode(await (await ask("next")).arrayBuffer());
    if (!message.head.wait) return message;
  }
}
