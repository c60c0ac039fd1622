// PyTorch's ops as ggml graphs. ggml counts dimensions from the last, and has at most four.
#include <ggml.h>

#include <functional>
#include <map>
#include <numeric>
#include <nlohmann/json.hpp>

using nlohmann::json;
using Shape = std::vector<int64_t>;
using T = ggml_tensor *;

struct Skip { std::string reason; };
struct Value { T t; Shape shape; };
struct Call { ggml_context *g; std::string dtype; json attrs; std::vector<Value> in; };
using Op = std::function<Value(Call &)>;

inline void need(bool holds, const char *what) {
  if (!holds) throw Skip{std::string("this adapter needs ") + what};
}

inline ggml_type type_named(const std::string &name) {
  for (int n = 0; n < GGML_TYPE_COUNT; n++) {
    const char *own = ggml_type_name(ggml_type(n));
    if (own && strcasecmp(own, name.c_str()) == 0) return ggml_type(n);
  }
  throw Skip{"ggml has no " + name};
}

inline int64_t count(const Shape &shape, size_t from, size_t to) {
  return std::accumulate(shape.begin() + from, shape.begin() + to, int64_t{1}, std::multiplies<>());
}

inline Shape sides(Shape shape) {
  need(shape.size() <= 4, "at most four dimensions");
  std::reverse(shape.begin(), shape.end());
  shape.resize(4, 1);
  return shape;
}

inline T shaped(Call &c, T x, const Shape &shape) {
  Shape ne = sides(shape);
  return ggml_reshape_4d(c.g, x, ne[0], ne[1], ne[2], ne[3]);
}

inline size_t axis(const Value &x, json dim) {
  if (dim.is_array() && dim.size() == 1) dim = dim[0];
  need(dim.is_number() && !x.shape.empty(), "one dimension to work along");
  return (dim.get<int>() + x.shape.size()) % x.shape.size();
}

inline int side(const json &pair, int n) {
  need(!pair.is_string(), "padding as numbers");
  return pair.is_array() ? pair[std::min<int>(n, pair.size() - 1)].get<int>() : pair.get<int>();
}

// ggml works along rows, so any other dimension is turned into that first.
inline Value along(Call &c, const std::function<T(T)> &work, bool reduces = false) {
  Value x = c.in[0];
  need(x.t->type == GGML_TYPE_F32, "f32 to work along rows");
  size_t d = axis(x, c.attrs["dim"]);
  int64_t outer = count(x.shape, 0, d), inner = count(x.shape, d + 1, x.shape.size());
  auto turned = [&](T t) { return inner == 1 ? t : ggml_cont(c.g, ggml_transpose(c.g, t)); };
  T rows = turned(shaped(c, x.t, {outer, x.shape[d], inner}));
  T y = work(shaped(c, rows, {outer * inner, x.shape[d]}));
  y = turned(shaped(c, y, {outer, inner, reduces ? 1 : x.shape[d]}));
  if (reduces) x.shape[d] = 1;
  if (reduces && c.attrs["keepdim"] == false) x.shape.erase(x.shape.begin() + d);
  return {y, x.shape};
}

inline Value floats(Call &c) {
  need(!ggml_is_quantized(c.in[0].t->type) && c.in[0].t->type != GGML_TYPE_I32, "floats for this op");
  return c.in[0];
}

inline Op each(T (*function)(ggml_context *, T), json only = json::object()) {
  return [=](Call &c) {
    for (auto &[name, value] : only.items()) need(c.attrs[name] == value, "this op's default attributes");
    return Value{function(c.g, floats(c).t), c.in[0].shape};
  };
}

inline Op binary(T (*function)(ggml_context *, T, T)) {
  return [=](Call &c) {
    Value a = floats(c), b = c.in[1];
    need(c.attrs.value("alpha", 1.0) == 1 && c.attrs["rounding_mode"].is_null(), "this op's default attributes");
    need(b.shape.size() <= a.shape.size() && ggml_can_repeat(b.t, a.t), "a second input that broadcasts to the first");
    return Value{function(c.g, a.t, b.t), a.shape};
  };
}

inline Op rows(T (*function)(ggml_context *, T), bool reduces) {
  return [=](Call &c) { return along(c, [&](T x) { return function(c.g, x); }, reduces); };
}

inline Op norm(T (*function)(ggml_context *, T, float)) {
  return [=](Call &c) {
    Value x = c.in[0];
    need(x.t->type == GGML_TYPE_F32 && c.attrs["normalized_shape"].size() == 1, "f32, normalized along rows");
    T y = function(c.g, x.t, c.attrs["eps"].is_null() ? 0x1p-23f : c.attrs["eps"].get<float>());
    if (c.in.size() > 1) y = ggml_mul(c.g, y, c.in[1].t);
    return Value{c.in.size() > 2 ? ggml_add(c.g, y, c.in[2].t) : y, x.shape};
  };
}

inline Op pool(ggml_op_pool kind) {
  return [=](Call &c) {
    json &a = c.attrs, k = a["kernel_size"], s = a["stride"].is_null() ? k : a["stride"], p = a["padding"];
    json d = a.value("dilation", json(1));
    need(c.dtype == "f32" && a["ceil_mode"] == false && side(d, 0) * side(d, 1) == 1, "f32 and plain windows");
    need(a.value("count_include_pad", true) && a["divisor_override"].is_null(), "the default divisor");
    Value y = c.in[0];
    y.t = ggml_pool_2d(c.g, y.t, kind, side(k, 1), side(k, 0), side(s, 1), side(s, 0), side(p, 1), side(p, 0));
    y.shape.end()[-1] = y.t->ne[0], y.shape.end()[-2] = y.t->ne[1];
    return y;
  };
}

inline T of_dtype(Call &c, T y) { return c.dtype == "f16" ? ggml_cast(c.g, y, GGML_TYPE_F16) : y; }

inline const std::map<std::string, Op> OPS = {
    {"abs", each(ggml_abs)},
    {"ceil", each(ggml_ceil)},
    {"cos", each(ggml_cos)},
    {"elu", each(ggml_elu, {{"alpha", 1}})},
    {"exp", each(ggml_exp)},
    {"expm1", each(ggml_expm1)},
    {"floor", each(ggml_floor)},
    {"hardsigmoid", each(ggml_hardsigmoid)},
    {"hardswish", each(ggml_hardswish)},
    {"log", each(ggml_log)},
    {"neg", each(ggml_neg)},
    {"relu", each(ggml_relu)},
    {"round", each(ggml_round, {{"decimals", 0}})},
    {"sigmoid", each(ggml_sigmoid)},
    {"sign", each(ggml_sgn)},
    {"silu", each(ggml_silu)},
    {"sin", each(ggml_sin)},
    {"softplus", each(ggml_softplus, {{"beta", 1}, {"threshold", 20}})},
    {"sqrt", each(ggml_sqrt)},
    {"square", each(ggml_sqr)},
    {"tanh", each(ggml_tanh)},
    {"trunc", each(ggml_trunc)},
    {"gelu", [](Call &c) { return each(c.attrs["approximate"] == "tanh" ? ggml_gelu : ggml_gelu_erf)(c); }},
    {"leaky_relu", [](Call &c) { return Value{ggml_leaky_relu(c.g, floats(c).t, c.attrs["negative_slope"], false), c.in[0].shape}; }},
    {"add", binary(ggml_add)},
    {"div", binary(ggml_div)},
    {"mul", binary(ggml_mul)},
    {"sub", binary(ggml_sub)},
    {"argmax", rows(ggml_argmax, true)},
    {"cumsum", rows(ggml_cumsum, false)},
    {"mean", rows(ggml_mean, true)},
    {"softmax", rows(ggml_soft_max, false)},
    {"sum", rows(ggml_sum_rows, true)},
    {"normalize", [](Call &c) { return along(c, [&](T x) { return ggml_l2_norm(c.g, x, c.attrs["eps"]); }); }},
    {"argsort", [](Call &c) {
       need(c.attrs["stable"] == false, "a sort that may be unstable");
       auto order = c.attrs["descending"] == true ? GGML_SORT_ORDER_DESC : GGML_SORT_ORDER_ASC;
       return along(c, [&](T x) { return ggml_argsort(c.g, x, order); });
     }},
    {"layer_norm", norm(ggml_norm)},
    {"rms_norm", norm(ggml_rms_norm)},
    {"avg_pool2d", pool(GGML_OP_POOL_AVG)},
    {"max_pool2d", pool(GGML_OP_POOL_MAX)},
    {"cat", [](Call &c) {
       Value y = c.in[0];
       size_t d = axis(y, c.attrs["dim"]);
       for (size_t n = 1; n < c.in.size(); n++) {
         y.t = ggml_concat(c.g, y.t, c.in[n].t, y.shape.size() - 1 - d);
         y.shape[d] += c.in[n].shape[d];
       }
       return y;
     }},
    {"repeat", [](Call &c) {
       Shape shape = c.attrs["repeats"], &given = c.in[0].shape;
       std::transform(given.rbegin(), given.rend(), shape.rbegin(), shape.rbegin(), std::multiplies<>());
       Shape ne = sides(shape);
       need(count(shape, 0, shape.size()) > 0, "elements");
       return Value{ggml_repeat_4d(c.g, c.in[0].t, ne[0], ne[1], ne[2], ne[3]), shape};
     }},
    {"dequantize", [](Call &c) {
       Value x = c.in[0];
       int64_t length = x.shape.back(), height = ggml_nrows(x.t);
       T every = ggml_cast(c.g, ggml_arange(c.g, 0, height, 1), GGML_TYPE_I32);
       return Value{ggml_get_rows(c.g, shaped(c, x.t, {height, length}), every), x.shape};
     }},
    {"embedding", [](Call &c) {
       Shape shape = c.in[0].shape;
       shape.push_back(c.in[1].shape[1]);
       T index = shaped(c, c.in[0].t, {ggml_nelements(c.in[0].t)});
       return Value{of_dtype(c, ggml_get_rows(c.g, c.in[1].t, index)), shape};
     }},
    {"linear", [](Call &c) {
       Value x = c.in[0], weight = c.in[1];
       auto wide = [&](T t) { return t->type == GGML_TYPE_F32 ? t : ggml_cast(c.g, t, GGML_TYPE_F32); };
       T y = ggml_mul_mat(c.g, weight.t, wide(x.t));
       ggml_mul_mat_set_prec(y, GGML_PREC_F32);
       if (c.in.size() > 2) y = ggml_add(c.g, y, wide(c.in[2].t));
       x.shape.back() = weight.shape[0];
       return Value{of_dtype(c, y), x.shape};
     }},
};
