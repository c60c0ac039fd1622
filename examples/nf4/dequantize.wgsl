@group(0) @binding(0) var<storage> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

var<private> levels = array<f32, 16>(
  -1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
  0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
);

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= arrayLength(&y)) { return; }
  let block = id.x / 64 * 9;
  let shift = id.x % 8 / 2 * 8 + (1 - id.x % 2) * 4;
  y[id.x] = levels[(words[block + 1 + id.x % 64 / 8] >> shift) & 15] * bitcast<f32>(words[block]);
}
