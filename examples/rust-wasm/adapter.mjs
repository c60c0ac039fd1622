// The shape of an adapter for a wasm-pack package. `compute` stands for your crate's entry point.
import init, { compute } from "./pkg/kernels.js";

export async function setup() {
  await init();
}

export async function run({ op, dtype, attrs, inputs }) {
  const { shape, data } = await compute(op, inputs, attrs);
  return [{ dtype, shape, data }];
}
