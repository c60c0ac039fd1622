struct Rows {
  count: u32,
  length: u32,
}

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> rows: Rows;

override THREADS: u32;

// One thread takes one row.
@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  if (id.x >= rows.count || rows.length == 0u) { return; }
  let start = id.x * rows.length;
  let end = start + rows.length;
  var largest = x[start];
  for (var i = start; i < end; i++) { largest = max(largest, x[i]); }
  var total = 0.0;
  for (var i = start; i < end; i++) { total += exp(x[i] - largest); }
  for (var i = start; i < end; i++) { y[i] = exp(x[i] - largest) / total; }
}
