{# A function that reads element `i` of a buffer of any dtype. #}
{% macro loader(name, buffer, dtype) %}
{% if dtype in ("bool", "q8_0", "q4_k") %}
fn {{ name }}_byte(i: i32) -> u32 { return ({{ buffer }}[i >> 2u] >> u32((i & 3) * 8)) & 255u; }
fn {{ name }}_half(i: i32) -> f32 { return from_half({{ name }}_byte(i) | ({{ name }}_byte(i + 1) << 8u)); }
{% endif %}
fn {{ name }}(i: i32) -> {{ value_type.get(dtype, "f32") }} {
{% if dtype == "f16" and native %}
  return f32({{ buffer }}[i]);
{% elif dtype == "f16" %}
  return unpack2x16float({{ buffer }}[i >> 1u] >> u32((i & 1) * 16)).x;
{% elif dtype == "bf16" %}
  return bitcast<f32>(({{ buffer }}[i >> 1u] >> u32((i & 1) * 16)) << 16u);
{% elif dtype == "bool" %}
  return {{ name }}_byte(i);
{% elif dtype == "q8_0" %}
  let block = (i >> 5u) * 34;
  return {{ name }}_half(block) * f32(i32({{ name }}_byte(block + 2 + (i & 31)) ^ 128u) - 128);
{% elif dtype == "q4_k" %}
  let block = (i >> 8u) * 144;
  let group = (i >> 5u) & 7;
  let first = {{ name }}_byte(block + 4 + (group & 3));
  let second = {{ name }}_byte(block + 8 + (group & 3));
  let third = {{ name }}_byte(block + 12 + (group & 3));
  let steps = select((third & 15u) | ((first >> 6u) << 4u), first & 63u, group < 4);
  let offsets = select((third >> 4u) | ((second >> 6u) << 4u), second & 63u, group < 4);
  let level = ({{ name }}_byte(block + 16 + (group >> 1u) * 32 + (i & 31)) >> u32((group & 1) * 4)) & 15u;
  return {{ name }}_half(block) * f32(steps * level) - {{ name }}_half(block + 2) * f32(offsets);
{% else %}
  return {{ buffer }}[i];
{% endif %}
}
{% endmacro %}
