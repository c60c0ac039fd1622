// ggml behind ciflow's backend `process`. The argument is one of ggml's devices, such as CPU or Vulkan0.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <chrono>
#include <cstdio>
#include <regex>

#include "ops.h"

void send(const json &metadata, const json &form = nullptr, const std::vector<char> &bytes = {}) {
  json header = {{"__metadata__", metadata}};
  if (!form.is_null()) header["0"] = form;
  std::string text = header.dump();
  uint64_t lengths[] = {8 + text.size() + bytes.size(), text.size()};
  std::fwrite(lengths, 8, 2, stdout);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  std::fflush(stdout);
}

void answer(ggml_backend_t backend, json header, const char *data) {
  json &said = header["__metadata__"];
  auto op = OPS.find(said["op"]);
  if (op == OPS.end()) throw Skip{"this adapter does not map this op"};
  ggml_context_ptr context(ggml_init({256 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
  Call call{context.get(), said["dtype"], json::parse(said["attrs"].get<std::string>()), {}};
  for (json &form : json::parse(said["inputs"].get<std::string>())) {
    Shape shape = form["shape"];
    need(count(shape, 0, shape.size()) > 0, "elements");
    call.in.push_back({ggml_new_tensor(call.g, type_named(form["dtype"]), 4, sides(shape).data()), shape});
  }
  Value result = op->second(call);
  ggml_cgraph *graph = ggml_new_graph(call.g);
  ggml_build_forward_expand(graph, result.t);
  for (int n = 0; n < ggml_graph_n_nodes(graph); n++) {
    T node = ggml_graph_node(graph, n);
    if (!ggml_backend_supports_op(backend, node)) throw Skip{std::string("the device has no such ") + ggml_op_desc(node)};
  }

  ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(call.g, backend));
  if (!buffer) throw std::bad_alloc();
  ggml_backend_buffer_clear(buffer.get(), 0xff);  // NaN, so that an element that is never written shows
  for (size_t n = 0; n < call.in.size(); n++) {
    uint64_t offset = header[std::to_string(n)]["data_offsets"][0];
    ggml_backend_tensor_set(call.in[n].t, data + offset, 0, ggml_nbytes(call.in[n].t));
  }
  auto began = std::chrono::steady_clock::now();
  if (ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS) throw std::runtime_error("the graph failed");
  std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;

  std::vector<char> bytes(ggml_nbytes(result.t));
  ggml_backend_tensor_get(result.t, bytes.data(), 0, bytes.size());
  std::string dtype = ggml_type_name(result.t->type);
  std::transform(dtype.begin(), dtype.end(), dtype.begin(), ::toupper);
  json form = {{"dtype", dtype}, {"shape", result.shape}, {"data_offsets", {0, bytes.size()}}};
  send({{"seconds", json(seconds.count()).dump()}}, form, bytes);
}

std::string vendor_of(ggml_backend_dev_t device) {
  if (ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU) return "software";
  for (const char *vendor : {"nvidia", "amd", "intel", "apple"}) {
    if (std::regex_search(ggml_backend_dev_description(device), std::regex(vendor, std::regex::icase))) return vendor;
  }
  return "other";  // ciflow knows llvmpipe by its name
}

int main(int argc, char **argv) {
  ggml_backend_dev_t device = ggml_backend_dev_by_name(argc > 1 ? argv[1] : "CPU");
  if (!device) return std::fputs("ggml has no such device\n", stderr), 1;
  ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
  std::string name = std::string(ggml_backend_dev_name(device)) + ": " + ggml_backend_dev_description(device);
  send({{"protocol", "1"}, {"device", name}, {"gpu", vendor_of(device)}});
  for (uint64_t lengths[2]; std::fread(lengths, 8, 2, stdin) == 2;) {
    std::vector<char> file(lengths[0] - 8);
    if (std::fread(file.data(), 1, file.size(), stdin) != file.size()) return 1;
    try {
      answer(backend.get(), json::parse(file.data(), file.data() + lengths[1]), file.data() + lengths[1]);
    } catch (const Skip &skip) {
      send({{"skip", skip.reason}});
    } catch (const std::exception &error) {
      send({{"error", error.what()}});
    }
  }
}
