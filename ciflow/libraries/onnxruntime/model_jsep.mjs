// Whole models on the engine that jsep.mjs names.

import * as ort from "onnxruntime-web";

import { modelAdapterFor } from "./model.mjs";

export const { supports, run } = modelAdapterFor(ort);
