// An out-of-tree PyTorch device for tests: its memory is the heap, and its few kernels borrow the CPU's.
// Every other op goes through PyTorch's silent CPU fallback, as on a real back end that is still young.

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

namespace {

constexpr auto TYPE = c10::DeviceType::PrivateUse1;
const c10::DispatchKeySet KEYS(c10::DispatchKey::PrivateUse1);

// Like a CUDA context after an illegal access: once set, nothing works until the process ends.
bool poisoned = false;

struct Heap final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    TORCH_CHECK(!poisoned, "toy error: an illegal memory access was encountered");
    void* data = c10::alloc_cpu(size);
    return {data, data, &c10::free_cpu, c10::Device(TYPE, 0)};
  }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
} heap;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

using Guard = c10::impl::NoOpDeviceGuardImpl<TYPE>;

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                 std::optional<at::Device>, std::optional<bool>, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(size, &heap, KEYS, c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, &heap, KEYS, c10::dtype_or_default(dtype));
}

// The same memory, as a CPU tensor.
at::Tensor host(const at::Tensor& x) {
  return at::from_blob(x.data_ptr(), x.sizes(), x.strides(), x.options().device(at::kCPU));
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool) {
  host(to).copy_(host(from));
  return to;
}

at::Tensor copy_and_resize(const at::Tensor& from, const at::Tensor& to) {
  to.set_data(empty(from.sizes(), to.scalar_type(), {}, {}, {}, {}));
  return copy_from(from, to, false);
}

at::Tensor neg(const at::Tensor& x) { return host(x).neg().to(x.device()); }

// Wrong on purpose: it rounds halves up.
at::Tensor round_up(const at::Tensor& x) { return host(x).add(0.5).floor().to(x.device()); }

at::Tensor fatal_sqrt(const at::Tensor& x) {
  poisoned = x.numel() == 65;
  return host(x).sqrt().to(x.device());
}

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) { at::native::cpu_fallback(op, stack); }

}  // namespace

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  c10::SetAllocator(TYPE, &heap);
  at::RegisterPrivateUse1HooksInterface(new Hooks());
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_and_resize);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("neg", neg);
  m.impl("round", round_up);
  m.impl("sqrt", fatal_sqrt);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&fall_back>());
}
