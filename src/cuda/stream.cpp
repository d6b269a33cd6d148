// A context's work on a GPU: the order between streams, the lifetime of memory, and faults.

#include "src/core/runtime/stream.h"

#include <cstring>
#include <utility>

#include "kernels/interface/attention/attention.h"
#include "src/core/ragged/faults.h"
#include "src/core/runtime/fail.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/cuda/callers_allocator.h"
#include "src/cuda/capture.h"
#include "src/cuda/runtime.h"
#include "src/cuda/storage.h"
#include "src/cuda/timestamp.h"

namespace jagged {
namespace cuda {
namespace {

// Pinning more would cost more than the wait that it saves.
constexpr size_t kMaxStagedBytes = size_t{16} << 20;

// Ampere's, which brought cp.async and bfloat16.
constexpr int kMinCapability = 8;
constexpr int kHopperCapability = 9;

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "ask about the GPU");
  return value;
}

kernels::Gpu describe_gpu(const ContextOptions& options) {
  const int index = options.device.index();
  const kernels::Gpu gpu{
      .index = index,
      .capability = attribute(cudaDevAttrComputeCapabilityMajor, index),
      .multiprocessors = attribute(cudaDevAttrMultiProcessorCount, index),
      .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, index),
      .uses_hopper_kernels = options.kernels == Kernels::hopper,
      .stream = options.stream};
  if (gpu.capability < kMinCapability) {
    throw DeviceError(fmt::format("cuda:{} has compute capability {}, and the kernels need {}",
                                  index, gpu.capability, kMinCapability));
  }
  if (gpu.uses_hopper_kernels && gpu.capability != kHopperCapability) {
    throw DeviceError(
        fmt::format("cuda:{} has compute capability {}, and the hopper kernels need exactly {}",
                    index, gpu.capability, kHopperCapability));
  }
  if (gpu.uses_hopper_kernels && !kernels::cuda::has_hopper_kernels()) {
    throw DeviceError("this build has no hopper kernels; add 90 to CMAKE_CUDA_ARCHITECTURES");
  }
  return gpu;
}

using SharedStorage = std::shared_ptr<const Storage>;

SharedStorage storage_of(const Tensor& x) {
  return std::static_pointer_cast<const Storage>(detail::Access::impl(x).storage);
}

Allocation tracked(Allocation memory, int64_t home, const Memory* capture = nullptr) {
  if (!memory.storage) return {};
  return {memory.data, std::make_shared<Storage>(std::move(memory.storage), home, capture),
          memory.write_state};
}

class GpuStream final : public Stream {
 public:
  explicit GpuStream(const ContextOptions& options)
      : callers_(options.allocator
                     ? std::make_shared<CallersAllocator>(options.allocator, options.stream)
                     : nullptr),
        memory_(callers_ ? std::make_shared<Memory>(callers_, Memory::Caching::none)
                         : std::make_shared<Memory>(device_allocator(options.device.index()),
                                                    Memory::Caching::bounded)),
        timeline_(options.stream),
        gpu_(describe_gpu(options)) {
    gpu_.faults.record = timeline_.faults()->record();
  }
  ~GpuStream() override {
    reclaim();
    if (callers_) callers_->close();
  }

  const kernels::Gpu& gpu() const override { return gpu_; }
  const std::shared_ptr<Memory>& memory() const override { return memory_; }

  void run(std::string_view name, const std::function<void()>& body) override {
    const DeviceScope scope(gpu_.index);
    Operation operation{operation_ != nullptr ? operation_->capture : find_capture()};
    if (!operation.capture) {
      if (operation_ == nullptr) free_finished();
      operation.end = timeline_.reserve();
    }
    Operation* const outer = std::exchange(operation_, &operation);
    const kernels::FaultLog outer_log =
        std::exchange(gpu_.faults, {gpu_.faults.record, name, timeline_.next_tick()});
    // Also after a failure, since some of its kernels may have been launched.
    const auto finish = [&] {
      operation_ = outer;
      gpu_.faults = outer_log;
      if (operation.end) note_uses(operation);
    };
    try {
      use(fault_storage_, true);
      body();
    } catch (...) {
      finish();
      throw;
    }
    finish();
  }

  void synchronize(std::string_view name) override {
    wait(name);
    free_finished();
    if (const auto found = timeline_.take_fault()) throw_fault(found->operation, found->fault);
  }

  void throw_known_fault() override {
    if (const auto found = timeline_.faults()->take()) throw_fault(found->operation, found->fault);
  }

  void release_memory() override {
    wait("release_memory");
    free_finished();
    for (Memory* memory : {memory_.get(), &graph_memory(gpu_.index), &pinned_memory()}) {
      memory->release_cache();
    }
  }

  std::function<void()> capture(const std::function<void()>& body) override {
    const DeviceScope scope(gpu_.index);
    // CUDA cannot capture the default stream, though it can launch a graph there.
    const OwnedStream stand_in = make_side_stream();
    cudaStream_t stream = gpu_.stream;
    if (stream == nullptr || stream == cudaStreamLegacy) gpu_.stream = stand_in.get();
    std::shared_ptr<CUgraphExec_st> graph;
    try {
      graph = capture_graph(gpu_.stream, body);
    } catch (...) {
      gpu_.stream = stream;
      throw;
    }
    gpu_.stream = stream;
    return [graph, stream] { check(cudaGraphLaunch(graph.get(), stream), "launch a graph"); };
  }

  void will_read(const Tensor& x) override { use(storage_of(x), false); }
  void will_write(const Tensor& x) override { use(storage_of(x), true); }

  Allocation allocate(int64_t bytes) override {
    if (operation_->capture) return tracked(scratch().allocate_storage(bytes), 0, &scratch());
    try {
      return tracked(memory_->allocate_storage(bytes), timeline_.id());
    } catch (const OutOfMemory&) {
      // Work in flight and dead graphs may be holding enough.
      release_memory();
      return tracked(memory_->allocate_storage(bytes), timeline_.id());
    }
  }
  Allocation allocate_list(int64_t bytes) override {
    return operation_->capture ? tracked(allocate_invalid_list(gpu_.index, bytes), 0)
                               : allocate(bytes);
  }
  Memory& scratch() override {
    return operation_->capture ? *operation_->capture->memory : *memory_;
  }

  void upload(std::span<const std::byte> source, const Tensor& destination) override {
    will_write(destination);
    if (source.size() > kMaxStagedBytes && !operation_->capture) {
      copy(source.data(), destination.mutable_data(), source.size());
      // The source may be pinned memory of the caller's, which is read late.
      return wait(gpu_.faults.operation);
    }
    auto [staged, owner, unused] = pinned_memory().allocate_storage(std::ssize(source));
    if (!owner) return;
    std::memcpy(staged, source.data(), source.size());
    use(std::make_shared<Storage>(std::move(owner), 0), false);
    copy(staged, destination.mutable_data(), source.size());
  }

  void download(const Tensor& source, void* destination) override {
    if (operation_->capture) refuse_in_capture(gpu_.faults.operation);
    will_read(source);
    copy(source.data(), destination, byte_count(source));
  }

  void copy_from_peer(const Tensor& source, const Tensor& destination) override {
    will_read(source);
    will_write(destination);
    copy(source.data(), destination.mutable_data(), byte_count(source));
  }

  DeviceCache* capture_cache() override {
    return operation_->capture ? &operation_->capture->cache : nullptr;
  }

  std::unique_ptr<Timestamp> timestamp() override {
    return operation_->capture ? nullptr : record_timestamp(gpu_.stream);
  }

 private:
  struct Use {
    SharedStorage storage;
    bool writes;
  };
  // Belongs to a capture, or else has an end.
  struct Operation {
    std::shared_ptr<Capture> capture;
    std::shared_ptr<Mark> end = {};
    std::vector<Use> uses = {};
  };

  [[noreturn]] static void refuse_in_capture(std::string_view name) {
    fail(name,
         "the host cannot wait for the GPU while a graph is being captured; state the sizes "
         "that it needs, and build tensors of equal lengths from one Ragged");
  }

  void free_finished() {
    reclaim();
    if (callers_) callers_->flush();
  }

  std::shared_ptr<Capture> find_capture() {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    cudaGraph_t graph = nullptr;
    const cudaError_t error = cudaStreamGetCaptureInfo(gpu_.stream, &status, &id, &graph);
    check(error, error == cudaErrorStreamCaptureImplicit
                     ? "use the default stream while a blocking stream is being captured"
                     : "use the stream");
    if (status == cudaStreamCaptureStatusNone) return nullptr;
    if (status != cudaStreamCaptureStatusActive)
      throw DeviceError("the stream's capture has already failed");
    std::shared_ptr<Capture> capture = capture_.lock();
    if (!capture || capture->id != id)
      capture_ = capture = Capture::attach_to(graph, id, gpu_.index);
    return capture;
  }

  void use(SharedStorage storage, bool writes) {
    if (!storage) return;
    Capture* const capture = operation_->capture.get();
    for (const SharedMark& mark : storage->conflicts(writes, timeline_.id())) {
      if (capture == nullptr) {
        timeline_.wait_for(*mark);
      } else if (!mark->is_reached()) {
        // A graph cannot wait for work outside it, so the host does, this once.
        const BesideCaptures beside;
        ++synchronizations;
        check(cudaEventSynchronize(mark->event), "wait for another stream");
      }
    }
    if (capture == nullptr) {
      operation_->uses.push_back({std::move(storage), writes});
    } else if (!storage->is_from(capture->memory.get())) {
      capture->kept.insert(std::move(storage));
    }
  }

  void note_uses(const Operation& operation) {
    if (const cudaError_t status = timeline_.record(*operation.end); status != cudaSuccess) {
      // With no mark to guard its memory, the work has to be over before that is freed.
      ignore(cudaStreamSynchronize(gpu_.stream));
      check(status, "record an event");
    }
    for (const Use& use : operation.uses) use.storage->note(use.writes, operation.end);
  }

  void copy(const void* source, void* destination, size_t bytes) {
    if (bytes == 0) return;
    ++transfers;
    check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, gpu_.stream),
          "copy between devices");
  }

  void wait(std::string_view name) {
    const DeviceScope scope(gpu_.index);
    if (find_capture()) refuse_in_capture(name);
    const BesideCaptures beside;
    ++synchronizations;
    check(cudaStreamSynchronize(gpu_.stream), "finish the stream's work");
  }

  const std::shared_ptr<CallersAllocator> callers_;
  const std::shared_ptr<Memory> memory_;
  Timeline timeline_;
  // Keeps the fault record from reuse while kernels may write to it.
  const SharedStorage fault_storage_ = std::make_shared<Storage>(timeline_.faults(), 0);
  kernels::Gpu gpu_;
  std::weak_ptr<Capture> capture_;
  // The innermost that is running.
  Operation* operation_ = nullptr;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Stream> open_stream(const ContextOptions& options) {
  const cuda::DeviceScope scope(options.device.index());
  return std::make_unique<cuda::GpuStream>(options);
}

}  // namespace jagged
