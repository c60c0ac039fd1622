// The test page: it says which adapter it has, then pulls batches until there are none.

import { kernelRunner } from "./kernels.mjs";
import { exchange } from "./wire.mjs";

const show = (text) => (document.getElementById("status").textContent = text);

async function openDevice() {
  if (!navigator.gpu) throw new Error("navigator.gpu is missing");
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("requestAdapter found none");
  const features = ["shader-f16"].filter((feature) => adapter.features.has(feature));
  const { vendor, architecture, device, description, isFallbackAdapter } = adapter.info;
  return {
    device: await adapter.requestDevice({ requiredFeatures: features }),
    hello: {
      name: [vendor, architecture, device, description].filter(Boolean).join(" "),
      fallback: Boolean(isFallbackAdapter ?? adapter.isFallbackAdapter),
      features,
      browser: navigator.userAgent,
    },
  };
}

async function serve({ device, hello }) {
  const run = kernelRunner(device);
  const lost = device.lost.then(({ reason, message }) => ({ head: { lost: message || reason } }));
  let message = await exchange({ head: hello });
  for (let batch = 1; !message.head.done; batch++) {
    show(`Running batch ${batch}.`);
    const reply = await run(message).catch((error) => ({ head: { error: String(error) } }));
    message = await exchange(await Promise.race([lost, reply]));
  }
  show("Done. This page can be closed.");
}

// Never answered: the server sees the connection close when this page dies.
fetch("alive").catch(() => {});

await openDevice().then(serve, (error) => {
  show(String(error));
  return exchange({ head: { error: error.message } });
});
