struct Rows {
  count: u32,
  length: u32,
}

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> rows: Rows;

override THREADS: u32;

var<workgroup> partial: array<f32, THREADS>;

// What all threads hold, as their largest or their sum.
fn combined(thread: u32, own: f32, as_sum: bool) -> f32 {
  workgroupBarrier();
  partial[thread] = own;
  for (var half = THREADS / 2u; half > 0u; half /= 2u) {
    workgroupBarrier();
    if (thread < half) {
      let pair = vec2(partial[thread], partial[thread + half]);
      partial[thread] = select(max(pair.x, pair.y), pair.x + pair.y, as_sum);
    }
  }
  workgroupBarrier();
  return partial[0];
}

// One workgroup takes one row.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  let row = group.y * 1024u + group.x;
  if (row >= rows.count || rows.length == 0u) { return; }
  let start = row * rows.length;
  let end = start + rows.length;
  var own = x[start];
  for (var i = start + thread; i < end; i += THREADS) { own = max(own, x[i]); }
  let largest = combined(thread, own, false);
  own = 0.0;
  for (var i = start + thread; i < end; i += THREADS) { own += exp(x[i] - largest); }
  let total = combined(thread, own, true);
  for (var i = start + thread; i < end; i += THREADS) { y[i] = exp(x[i] - largest) / total; }
}
