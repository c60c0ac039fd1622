// Runs batches of WGSL kernels, as webgpu/arenas.py lays them out. webgpu/service.py does the same natively.

import { catchErrors } from "./gpu.mjs";

const LEAST_BYTES = 256;

async function watched(device, work) {
  const firstError = catchErrors(device);
  let result, error;
  try {
    result = work();
  } finally {
    error = await firstError();
  }
  return { result, error };
}

async function compile(device, { name, source, entry, constants, layout: groups }) {
  const described = ([binding, type]) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } });
  const { result, error } = await watched(device, () => {
    const module = device.createShaderModule({ code: source });
    const layouts = groups.map((group) => device.createBindGroupLayout({ entries: group.map(described) }));
    const pipeline = device.createComputePipeline({
      layout: device.createPipelineLayout({ bindGroupLayouts: layouts }),
      compute: { module, entryPoint: entry, constants },
    });
    return { module, layouts, pipeline };
  });
  if (error === undefined) return result;
  const first = (await result.module.getCompilationInfo()).messages.find(({ type }) => type === "error");
  if (!first?.lineNum) return { error: `${name}: ${error}` };
  return { error: `${name}:${first.lineNum}:${first.linePos}: ${first.message.trim()}` };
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
    for (const [key, groups, workgroups] of head.dispatches) {
      const { pipeline, layouts, error } = pipelines.get(key);
      if (error) continue;
      pass.setPipeline(pipeline);
      groups.forEach((bindings, group) => {
        const entries = bindings.map(([binding, arena, offset, size]) => ({
          binding,
          resource: { buffer: buffers[arena], offset, size },
        }));
        pass.setBindGroup(group, device.createBindGroup({ layout: layouts[group], entries }));
      });
      pass.dispatchWorkgroups(...workgroups);
    }
    pass.end();
    const [, written, , readback] = buffers;
    encoder.copyBufferToBuffer(written, 0, readback, 0, readback.size);
    device.queue.submit([encoder.finish()]);
    const mapped = readback.mapAsync(GPUMapMode.READ);
    mapped.catch(() => {}); // after an error, nobody waits for it
    return { readback, mapped };
  }

  return async (message) => {
    const broken = {};
    // Firefox answers every question after 100 ms, so those that can be asked together are.
    const prepare = async ([key, description]) => {
      if (!pipelines.has(key)) pipelines.set(key, await compile(device, description));
      broken[key] = pipelines.get(key).error;
    };
    await Promise.all(Object.entries(message.head.pipelines).map(prepare));
    const buffers = [];
    try {
      const { result, error } = await watched(device, () => submit(message, buffers));
      if (error !== undefined) return { head: { error } };
      const { readback, mapped } = result;
      await mapped;
      return { head: { broken }, blobs: [new Uint8Array(readback.getMappedRange().slice(0))] };
    } finally {
      buffers.forEach((buffer) => buffer.destroy());
    }
  };
}
