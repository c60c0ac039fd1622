// Watches what a library does with WebGPU. A library opens its own device, so this wraps the API itself.

import { catchErrors, describeAdapter } from "./gpu.mjs";

function wrap(type, name, wrapper) {
  const original = type.prototype[name];
  type.prototype[name] = function (...args) {
    return wrapper(this, args, (...given) => original.apply(this, given));
  };
}

/**
 * Call it before the library loads; `request` is the one that gives the machine's adapter.
 * Returns a function that runs some work and tells what happened on the GPU meanwhile.
 */
export function watchGpu(request) {
  const devices = new Map(); // each living device, to the function that ends its error scopes
  const fresh = () => ({ opened: [], errors: [], dispatched: false, readBack: false });
  let seen = fresh();
  let encoded = false;
  let lose;
  const lost = new Promise((resolve) => (lose = resolve));

  const watchErrors = (device) => {
    const firstError = catchErrors(device);
    devices.set(device, () => seen.errors.push(firstError()));
  };

  // Only a library that demands software keeps its wish: the matrix chooses among hardware adapters.
  wrap(GPU, "requestAdapter", (_, [options], call) =>
    call(options?.forceFallbackAdapter ? options : { ...options, ...request }),
  );
  wrap(GPUAdapter, "requestDevice", async (adapter, args, call) => {
    const info = describeAdapter(adapter);
    const device = await call(...args);
    seen.opened.push(info);
    watchErrors(device);
    device.lost.then(({ reason, message }) => {
      if (devices.delete(device)) lose((seen.lost = message || reason));
    });
    return device;
  });
  wrap(GPUDevice, "destroy", (device, args, call) => {
    devices.get(device)?.();
    seen.destroyed ||= devices.delete(device);
    return call(...args);
  });

  const noteWork = (type, name, isEmpty = () => false) =>
    wrap(type, name, (_, args, call) => {
      encoded ||= !isEmpty(args);
      return call(...args);
    });
  noteWork(GPUComputePassEncoder, "dispatchWorkgroups", (counts) => counts.includes(0));
  noteWork(GPUComputePassEncoder, "dispatchWorkgroupsIndirect");
  for (const name of ["draw", "drawIndexed", "drawIndirect", "drawIndexedIndirect", "executeBundles"]) {
    noteWork(GPURenderPassEncoder, name);
  }
  wrap(GPUQueue, "submit", (_, args, call) => {
    seen.dispatched ||= encoded;
    return call(...args);
  });
  wrap(GPUBuffer, "mapAsync", (_, args, call) => {
    seen.readBack ||= args[0] === GPUMapMode.READ;
    return call(...args);
  });

  return async (work) => {
    encoded = false;
    for (const device of devices.keys()) watchErrors(device);
    const attempt = work().then(
      (value) => ({ value }),
      (thrown) => ({ threw: true, thrown }),
    );
    const ending = await Promise.race([attempt, lost.then(() => ({}))]);
    devices.forEach((end) => end());
    const error = (await Promise.all(seen.errors)).find(Boolean);
    const activity = { ...seen, ...ending, error };
    seen = fresh();
    return activity;
  };
}
