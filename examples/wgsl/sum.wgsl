#ifdef SUBGROUPS
enable subgroups;
#endif

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> count: u32;

var<workgroup> partial: array<f32, THREADS>;

// Each workgroup writes the sum of its share.
@compute @workgroup_size(THREADS)
fn main(
  @builtin(workgroup_id) group: vec3<u32>,
  @builtin(num_workgroups) groups: vec3<u32>,
  @builtin(local_invocation_index) thread: u32,
#ifdef SUBGROUPS
  @builtin(subgroup_invocation_id) lane: u32,
#endif
) {
  var own = 0.0;
  for (var i = group.x * THREADS + thread; i < count; i += groups.x * THREADS) { own += x[i]; }
#ifdef SUBGROUPS
  own = select(0.0, subgroupAdd(own), lane == 0u);
#endif
  partial[thread] = own;
  workgroupBarrier();
  if (thread == 0u) {
    var total = 0.0;
    for (var i = 0u; i < THREADS; i++) { total += partial[i]; }
    y[group.x] = total;
  }
}
