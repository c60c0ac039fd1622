{% extends "base.wgsl" %}
{% block body %}
fn compute(i: i32) -> Result {
  let left = i % p.out_x * p.stride_x - p.padding_x;
  let top = i / p.out_x % p.out_y * p.stride_y - p.padding_y;
  let plane = i / p.out_x / p.out_y;
  let feature = plane % p.filters;
  let first_channel = (plane / p.filters * p.groups + feature / (p.filters / p.groups)) * p.group_channels;
  let taps = p.kernel_y * p.kernel_x;
  var total = 0.0;
  for (var k = 0; k < p.group_channels * taps; k++) {
    let x = left + k % p.kernel_x * p.dilation_x;
    let y = top + k % taps / p.kernel_x * p.dilation_y;
    if x >= 0 && x < p.in_x && y >= 0 && y < p.in_y {
      let channel = first_channel + k / taps;
      total += load0((channel * p.in_y + y) * p.in_x + x) * load1(feature * p.group_channels * taps + k);
    }
  }
  return total{{ " + load2(feature)" if inputs | length > 2 }};
}
{% endblock %}
