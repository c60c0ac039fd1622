// Messages to and from the server. wire.py describes the format.

const ALIGNMENT = 8;
const aligned = (size) => Math.ceil(size / ALIGNMENT) * ALIGNMENT;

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
  const { head, sizes } = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, ALIGNMENT, length)));
  let offset = ALIGNMENT + aligned(length);
  const blobs = sizes.map((size) => {
    const blob = new Uint8Array(buffer, offset, size);
    offset += aligned(size);
    return blob;
  });
  return { head, blobs };
}

/** Sends a message of `head` and Uint8Array `blobs`, and waits for the next one. */
export async function exchange(message) {
  const response = await fetch("exchange", { method: "POST", body: new Blob([encode(message)]) });
  return decode(await response.arrayBuffer());
}
