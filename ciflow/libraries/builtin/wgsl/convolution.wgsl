{% extends "base.wgsl" %}
{% block body %}
fn sides(at: i32) -> vec3<i32> { return vec3(p.table[at], p.table[at + 1], p.table[at + 2]); }
fn place_in(size: vec3<i32>, i: i32) -> vec3<i32> { return vec3(i, i / size.x, i / size.x / size.y) % size; }

fn compute(i: i32) -> Result {
  let size = sides(p.size);
  let result = sides(p.result);
  let kernel = sides(p.kernel);
  let stride = sides(p.stride);
  let plane = i / (result.x * result.y * result.z);
  let feature = plane % p.filters;
  let group_filters = p.filters / p.groups;
  let group = feature / group_filters;
  let first_channel = (plane / p.filters * p.groups + group) * p.group_channels;
  let taps = kernel.x * kernel.y * kernel.z;
  var total = 0.0;
  for (var tap = 0; tap < taps; tap++) {
    let reach = place_in(kernel, tap) * sides(p.dilation) - sides(p.padding);
{% if "transpose" in op %}
    let spread = place_in(result, i) - reach;
    if any(spread < vec3(0)) || any(spread % stride != vec3(0)) { continue; }
    let place = spread / stride;
{% else %}
    let place = place_in(result, i) * stride + reach;
{% endif %}
    if any(place < vec3(0)) || any(place >= size) { continue; }
    for (var channel = 0; channel < p.group_channels; channel++) {
{% if "transpose" in op %}
      let pair = (group * p.group_channels + channel) * group_filters + feature % group_filters;
{% else %}
      let pair = feature * p.group_channels + channel;
{% endif %}
      let x = load0((((first_channel + channel) * size.z + place.z) * size.y + place.y) * size.x + place.x);
      total += x * load1(pair * taps + tap);
    }
  }
  return total{{ " + load2(feature)" if inputs | length > 2 }};
}
{% endblock %}
