import { defaultDevice, getWebGPUDevice, init, lax, nn, numpy as np } from "@jax-js/jax";

const DTYPES = { f32: np.float32, f16: np.float16, i32: np.int32, u32: np.uint32, bool: np.bool };
const PLAIN = `abs sign square exp exp2 expm1 log log2 log10 log1p sqrt reciprocal sin cos tan asin acos atan sinh cosh
  tanh asinh acosh atanh floor ceil trunc relu relu6 selu mish sigmoid silu maximum minimum remainder fmod pow atan2
  hypot copysign logaddexp where matmul`.split(/\s+/);
const reduce = (fn) => (x, { dim, keepdim }) => fn(x, x.ndim ? (dim ?? undefined) : undefined, { keepdims: keepdim });
const OPS = {
  ...Object.fromEntries(PLAIN.map((op) => [op, (...args) => (np[op] ?? nn[op])(...args.slice(0, -1))])),
  ...{ neg: (x) => np.negative(x), erf: (x) => lax.erf(x), mul: (a, b) => np.multiply(a, b) },
  ...{ sum: reduce(np.sum), mean: reduce(np.mean), prod: reduce(np.prod), logsumexp: reduce(nn.logsumexp) },
  ...{ amax: reduce(np.max), amin: reduce(np.min), argmax: reduce(np.argmax), argmin: reduce(np.argmin) },
  add: (a, b, { alpha }) => np.add(a, alpha === 1 ? b : b.mul(alpha)),
  gelu: (x, { approximate }) => nn.gelu(x, { approximate: approximate === "tanh" }),
  var: (x, { dim, keepdim, correction }) => np.var_(x, dim, { keepdims: keepdim, correction }),
  softmax: (x, { dim }) => nn.softmax(x, x.ndim ? dim : null),
  log_softmax: (x, { dim }) => nn.logSoftmax(x, x.ndim ? dim : null),
  permute: (x, { dims }) => np.transpose(x, dims),
};

export async function setup() {
  await init("webgpu");
  defaultDevice("webgpu"); // or else it computes on the CPU, and every case is a fallback
}

export const supports = ({ op, dtype }) =>
  op in OPS && dtype in DTYPES && (dtype !== "f16" || getWebGPUDevice().features.has("shader-f16"));

export async function run({ op, attrs, inputs }) {
  const arrays = inputs.map(({ dtype, shape, data }) => {
    if (!data.length) return np.zeros(shape, { dtype: DTYPES[dtype] }); // np.array refuses empty data
    return np.array(dtype === "bool" ? Int32Array.from(data) : data, { shape, dtype: DTYPES[dtype] });
  });
  const result = OPS[op](...arrays, attrs);
  return [{ dtype: result.dtype, shape: result.shape, data: await result.data() }];
}
