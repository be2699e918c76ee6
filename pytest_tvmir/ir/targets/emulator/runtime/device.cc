// The device that TVM takes for cuda:0. Its memory is the host's, and it knows every buffer's size.
#include <tvm/ffi/cast.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
#include <tvm/runtime/device_api.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <new>
#include <vector>

#include "memory.h"

namespace emulator {
namespace {

namespace ffi = tvm::ffi;
using tvm::runtime::DeviceAPI;

struct PlacedTensor {
  Span span;
  ffi::WeakObjectPtr<ffi::Object> owner;
};

struct Allocation {
  Span span;
  // Relax's VM rounds its allocations up and reuses them, so its tensors give the tighter bound.
  std::vector<PlacedTensor> tensors;
};

// Never destroyed, as TVM frees tensors while the process exits.
auto& allocations = *new std::map<const void*, Allocation>();

Allocation* allocation_at(const void* address) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  Allocation& allocation = std::prev(after)->second;
  return allocation.span.reaches(address) ? &allocation : nullptr;
}

class EmulatedDevice final : public DeviceAPI {
 public:
  void SetDevice(DLDevice) final {}
  void StreamSync(DLDevice, TVMStreamHandle) final {}
  bool SupportsDevicePointerArithmeticsOnHost() final { return true; }

  void GetAttr(DLDevice device, tvm::runtime::DeviceAttrKind kind, ffi::Any* value) final {
    if (kind == tvm::runtime::kExist) *value = int{device.device_id == 0};
    if (kind == tvm::runtime::kDeviceName) *value = ffi::String("emulated");
    if (kind == tvm::runtime::kComputeVersion) *value = ffi::String("8.0");
    if (kind == tvm::runtime::kMaxThreadsPerBlock) *value = 1024;
    if (kind == tvm::runtime::kMaxSharedMemoryPerBlock) *value = 48 << 10;
    if (kind == tvm::runtime::kWarpSize) *value = 32;
  }

  void* AllocDataSpace(DLDevice, size_t bytes, size_t, DLDataType) final {
    const Span span = map_pages(bytes);
    if (!span.begin) throw std::bad_alloc();
    std::memset(span.begin, kJunk, bytes);
    allocations[span.begin].span = span;
    return span.begin;
  }

  void FreeDataSpace(DLDevice, void* address) final {
    unmap_pages(allocations[address].span);
    allocations.erase(address);
  }

 protected:
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset,
                      size_t bytes, DLDevice, DLDevice, DLDataType, TVMStreamHandle) final {
    std::memmove(static_cast<char*>(to) + to_offset, static_cast<const char*>(from) + from_offset,
                 bytes);
  }
};

void note_tensor(const ffi::Tensor& tensor) {
  char* begin = static_cast<char*>(tensor.data_ptr()) + tensor.byte_offset();
  Allocation* allocation = allocation_at(begin);
  if (!allocation) return;
  auto& tensors = allocation->tensors;
  const auto is_gone = [](const PlacedTensor& placed) { return placed.owner.expired(); };
  tensors.erase(std::remove_if(tensors.begin(), tensors.end(), is_gone), tensors.end());
  auto* object = const_cast<ffi::Object*>(tensor.as<ffi::Object>());
  tensors.push_back({{begin, ffi::GetDataSize(tensor.numel(), tensor.dtype())},
                     ffi::GetObjectPtr<ffi::Object>(object)});
}

void watch_tensors_of_the_vm() {
  const char* name = "vm.builtin.alloc_tensor";
  const auto original = ffi::Function::GetGlobal(name);
  if (!original) return;
  const auto watched = [original](ffi::PackedArgs arguments, ffi::Any* result) {
    original->CallPacked(arguments, result);
    note_tensor(result->cast<ffi::Tensor>());
  };
  ffi::Function::SetGlobal(name, ffi::Function::FromPacked(watched), true);
}

void become_device(DLDeviceType type, const char* getter) {
  // Once asked for a device, TVM keeps that object for good. So if it has one, ours takes its
  // place in memory, where it always fits.
  static_assert(sizeof(EmulatedDevice) == sizeof(DeviceAPI));
  DeviceAPI* existing = DeviceAPI::Get({type, 0}, /*allow_missing=*/true);
  DeviceAPI* device = existing ? new (existing) EmulatedDevice() : new EmulatedDevice();
  const auto get = [device](ffi::PackedArgs, ffi::Any* result) {
    *result = static_cast<void*>(device);
  };
  ffi::Function::SetGlobal(getter, ffi::Function::FromPacked(get), true);
}

}  // namespace

Span device_memory_at(void* address) {
  const Allocation* allocation = allocation_at(address);
  if (!allocation) return {static_cast<char*>(address), 0};
  const Span* largest = nullptr;
  for (const auto& [span, owner] : allocation->tensors) {
    const bool holds =
        span.begin == address || (span.reaches(address) && address != span.begin + span.bytes);
    if (holds && !owner.expired() && (!largest || span.bytes > largest->bytes)) largest = &span;
  }
  return largest ? *largest : allocation->span;
}

extern "C" __attribute__((visibility("default"))) void emulator_install_device() {
  become_device(kDLCUDA, "device_api.cuda");
  become_device(kDLCUDAHost, "device_api.cuda_host");  // A paged cache asks for pinned memory.
  watch_tensors_of_the_vm();
}

}  // namespace emulator
