// Runs batches of WGSL kernels, as webgpu/arenas.py lays them out. webgpu/service.py does the same natively.

const LEAST_BYTES = 256;
const ERROR_KINDS = ["validation", "out-of-memory", "internal"];

/** A validation error does not throw: the work is dropped, and only an error scope tells. */
async function watched(device, work) {
  ERROR_KINDS.forEach((kind) => device.pushErrorScope(kind));
  let result, errors;
  try {
    result = work();
  } finally {
    errors = await Promise.all(ERROR_KINDS.map(() => device.popErrorScope()));
  }
  return { result, error: errors.find(Boolean)?.message };
}

async function compile(device, { name, source, entry, layout: bindings }) {
  const entries = bindings.map(([binding, type]) => ({
    binding,
    visibility: GPUShaderStage.COMPUTE,
    buffer: { type },
  }));
  const { result, error } = await watched(device, () => {
    const module = device.createShaderModule({ code: source });
    const layout = device.createBindGroupLayout({ entries });
    const pipeline = device.createComputePipeline({
      layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: { module, entryPoint: entry },
    });
    return { module, layout, pipeline };
  });
  if (error === undefined) return result;
  const first = (await result.module.getCompilationInfo()).messages.find(({ type }) => type === "error");
  return { error: first ? `${name}:${first.lineNum}:${first.linePos}: ${first.message}` : `${name}: ${error}` };
}

export function kernelRunner(device) {
  const pipelines = new Map();

  function submit({ head, blobs }, buffers) {
    const { STORAGE, UNIFORM, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    const create = (size, usage) => buffers.push(device.createBuffer({ size: Math.max(LEAST_BYTES, size), usage }));
    for (const size of [blobs[0].length, blobs[1].length, head.scratch]) {
      create(size, STORAGE | UNIFORM | COPY_SRC | COPY_DST);
    }
    create(blobs[1].length, MAP_READ | COPY_DST);
    blobs.forEach((blob, arena) => device.queue.writeBuffer(buffers[arena], 0, blob));

    const encoder = device.createCommandEncoder();
    const pass = encoder.beginComputePass();
    for (const [key, bindings, workgroups] of head.dispatches) {
      const { pipeline, layout, error } = pipelines.get(key);
      if (error) continue;
      const entries = bindings.map(([binding, arena, offset, size]) => ({
        binding,
        resource: { buffer: buffers[arena], offset, size },
      }));
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout, entries }));
      pass.dispatchWorkgroups(...workgroups);
    }
    pass.end();
    const [, written, , readback] = buffers;
    encoder.copyBufferToBuffer(written, 0, readback, 0, readback.size);
    device.queue.submit([encoder.finish()]);
    return readback;
  }

  return async (message) => {
    const broken = {};
    for (const [key, description] of Object.entries(message.head.pipelines)) {
      if (!pipelines.has(key)) pipelines.set(key, await compile(device, description));
      broken[key] = pipelines.get(key).error;
    }
    const buffers = [];
    try {
      const { result: readback, error } = await watched(device, () => submit(message, buffers));
      if (error !== undefined) return { head: { error } };
      await readback.mapAsync(GPUMapMode.READ);
      return { head: { broken }, blobs: [new Uint8Array(readback.getMappedRange().slice(0))] };
    } finally {
      buffers.forEach((buffer) => buffer.destroy());
    }
  };
}
