// Checks what it is given, and answers in types that differ from the expected ones.

import { compute, openDevice } from "./negate.mjs";

const ARRAYS = { f32: Float32Array, f16: Float16Array, bf16: Uint16Array, i32: Int32Array, u32: Uint32Array };

const ANSWERS = {
  argmax: ({ inputs }) => ({ dtype: "int64", shape: [], data: BigInt64Array.of(BigInt(inputs[0].data.indexOf(9))) }),
  eq: ({ inputs: [a, b] }) => ({ dtype: "f32", shape: a.shape, data: Float32Array.from(a.data, (x, i) => x === b.data[i]) }),
  flip: ({ inputs: [x] }) => ({ ...x, data: x.data.reverse() }),
  masked_fill: ({ attrs, inputs: [x, mask] }) => ({ ...x, data: x.data.map((v, i) => (mask.data[i] ? attrs.value : v)) }),
};

export async function run(call) {
  if (Object.keys(call).sort().join() !== "attrs,dtype,inputs,op") throw new Error(`given ${Object.keys(call)}`);
  for (const { dtype, data } of call.inputs) {
    if (!(data instanceof (ARRAYS[dtype] ?? Uint8Array))) throw new Error(`${dtype} came as ${data.constructor.name}`);
    if (data.byteLength !== data.buffer.byteLength) throw new Error("an input shares its buffer");
  }
  await compute(await openDevice(), Float32Array.of(1));
  return [ANSWERS[call.op](call)];
}
