struct Params { rows: u32, width: u32, eps: f32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> residual: array<f32>;
@group(0) @binding(2) var<storage, read> weight: array<f32>;
@group(0) @binding(3) var<storage, read_write> normed: array<f32>;
@group(0) @binding(4) var<storage, read_write> total: array<f32>;
@group(0) @binding(5) var<uniform> params: Params;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= params.rows) { return; }
  let start = id.x * params.width;
  var squares = 0.0;
  for (var i = start; i < start + params.width; i++) {
    total[i] = x[i] + residual[i];
    squares += total[i] * total[i];
  }
  let scale = inverseSqrt(squares / f32(params.width) + params.eps);
  for (var i = 0u; i < params.width; i++) {
    normed[start + i] = total[start + i] * scale * weight[i];
  }
}
