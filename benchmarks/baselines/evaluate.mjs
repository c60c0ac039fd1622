// One case of evaluate.py: lists in, a list out. The device and the pipelines last from case to case.
async ({ id, source, params, inputs, size, workgroups }) => {
  const device = (globalThis.device ??= await (await navigator.gpu.requestAdapter()).requestDevice());
  const pipelines = (globalThis.pipelines ??= {});
  pipelines[id] ??= device.createComputePipeline({
    layout: "auto",
    compute: { module: device.createShaderModule({ code: source }) },
  });
  const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const upload = (array) => {
    const buffer = device.createBuffer({ size: array.byteLength, usage: STORAGE | COPY_SRC | COPY_DST });
    device.queue.writeBuffer(buffer, 0, array);
    return buffer;
  };
  const output = upload(new Float32Array(size));
  const bound = [[0, upload(new Uint32Array(params))], [1, output]];
  inputs.forEach((values, position) => bound.push([3 + position, upload(new Float32Array(values))]));
  const readback = device.createBuffer({ size: output.size, usage: MAP_READ | COPY_DST });

  const encoder = device.createCommandEncoder();
  const pass = encoder.beginComputePass();
  const entries = bound.map(([binding, buffer]) => ({ binding, resource: { buffer } }));
  pass.setPipeline(pipelines[id]);
  pass.setBindGroup(0, device.createBindGroup({ layout: pipelines[id].getBindGroupLayout(0), entries }));
  pass.dispatchWorkgroups(...workgroups);
  pass.end();
  encoder.copyBufferToBuffer(output, 0, readback, 0, output.size);
  device.queue.submit([encoder.finish()]);
  await readback.mapAsync(GPUMapMode.READ);
  const result = Array.from(new Float32Array(readback.getMappedRange()));
  [readback, ...bound.map(([, buffer]) => buffer)].forEach((buffer) => buffer.destroy());
  return result;
};
