struct Params {
  count: u32,
  alpha: f32,
  // Up to eight dimensions, four to a vector.
  output_strides: array<vec4<u32>, 2>,
  a_strides: array<vec4<u32>, 2>,
  b_strides: array<vec4<u32>, 2>,
  rank: u32,
}

@group(0) @binding(0) var<storage, read> a: array<f32>;
@group(0) @binding(1) var<storage, read> b: array<f32>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;
@group(1) @binding(0) var<uniform> params: Params;

// The dispatch has rows of 1,024 workgroups, because one dimension holds at most 65,535.
@compute @workgroup_size(64)
fn add(@builtin(global_invocation_id) id: vec3<u32>) {
  let index = id.y * 65536u + id.x;
  if (index >= params.count) { return; }
  var rest = index;
  var at = vec2(0u);
  for (var d = 0u; d < params.rank; d++) {
    let stride = params.output_strides[d / 4u][d % 4u];
    at += rest / stride * vec2(params.a_strides[d / 4u][d % 4u], params.b_strides[d / 4u][d % 4u]);
    rest %= stride;
  }
  result[index] = a[at.x] + params.alpha * b[at.y];
}
