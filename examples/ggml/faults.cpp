// Repeats each fault of docs/findings.md with ggml alone: ./build.sh faults && build/faults CPU
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <cmath>
#include <cstdio>
#include <functional>
#include <optional>
#include <vector>

using Op = std::function<ggml_tensor *(ggml_context *, ggml_tensor *)>;

// The first element of the op's result for one row, if the device has the op.
std::optional<float> first(ggml_backend_t backend, const Op &op, const std::vector<float> &row) {
  ggml_context_ptr context(ggml_init({16 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
  ggml_tensor *x = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, row.size()), *y = op(context.get(), x);
  if (!ggml_backend_supports_op(backend, y)) return std::nullopt;
  ggml_cgraph *graph = ggml_new_graph(context.get());
  ggml_build_forward_expand(graph, y);
  ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(context.get(), backend));
  ggml_backend_tensor_set(x, row.data(), 0, ggml_nbytes(x));
  ggml_backend_graph_compute(backend, graph);
  float real;
  int32_t whole;
  ggml_backend_tensor_get(y, &real, 0, 4);
  ggml_backend_tensor_get(y, &whole, 0, 4);
  return y->type == GGML_TYPE_I32 ? whole : real;
}

int main(int argc, char **argv) {
  ggml_backend_ptr backend(ggml_backend_init_by_name(argc > 1 ? argv[1] : "CPU", nullptr));
  if (!backend) return std::fputs("ggml has no such device\n", stderr), 1;
  auto show = [&](const char *name, const Op &op, const std::vector<float> &row, float right) {
    std::optional<float> got = first(backend.get(), op, row);
    if (!got) return;
    bool is_right = std::fabs(*got - right) <= 1e-2 * std::fabs(right);
    std::printf("%s: %s, got %g where PyTorch gives %g\n", name, is_right ? "right" : "wrong", *got, right);
  };
  std::vector<float> tied(300);
  tied[7] = tied[200] = 1;
  show("argmax", ggml_argmax, tied, 7);
  show("expm1", ggml_expm1, {1e-8}, 1e-8);
  show("gelu", ggml_gelu, {1e-8}, 5e-9);
  show("norm", [](auto g, auto x) { return ggml_norm(g, x, 1e-5); }, {9999, 10000, 10001}, -1.2247);
  show("round", ggml_round, {0.5}, 0);
}
