#include <jagged/detail/exported_tensor.h>
#include <jagged/detail/interrupts.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <list>

#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

struct Entered {
  explicit Entered(Context& context) : context(&context), scope(context) {}

  const Context* context;
  ContextScope scope;
};

// The `with` blocks that this thread is in, innermost first.
thread_local std::list<Entered> entered;

void leave(const Context& context) {
  const auto block = std::ranges::find(entered, &context, &Entered::context);
  if (block == entered.end()) throw InvalidArgument("Context: this thread did not enter it");
  entered.erase(block);
}

// Python runs signal handlers on its main thread alone. Taking the GIL may have to wait for another
// thread, so it is done seldom.
void raise_pending_signal() {
  constexpr auto kInterval = std::chrono::milliseconds(100);
  thread_local std::chrono::steady_clock::time_point next;
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return;
  next = now + kInterval;
  if (gettid() != getpid()) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_current_context(nb::module_& m) {
  using Where = const std::optional<DeviceLike>&;
  m.def(
      "set_num_threads",
      [](Integer threads) {
        set_num_threads(static_cast<int>(std::clamp<int64_t>(threads, INT32_MIN, INT32_MAX)));
      },
      "threads"_a, "The threads of operations outside any Context, for the whole process.");
  m.def("get_num_threads", &get_num_threads);
  m.def("cuda_device_count", &cuda_device_count,
        "0 without CUDA in this build, or without a driver.");
  m.def(
      "current_device", [] { return printed(current_device()); },
      "The device of the innermost `with` block, on which factories allocate.");
  m.def(
      "current_stream", [](Where device) { return handle_of(current_stream(or_current(device))); },
      "device"_a = nb::none(), "The handle of the stream that this thread is using on a GPU.");
  m.def(
      "synchronize", [](Where device) { synchronize(or_current(device)); }, "device"_a = nb::none(),
      WithoutGil(), "Waits for the context that this thread is using.");
  m.def(
      "release_memory", [](Where device) { release_memory(or_current(device)); },
      "device"_a = nb::none(), WithoutGil(),
      "Frees the cache of the context that this thread is using.");
  m.def(
      "_raise_known_fault", [](const DeviceLike& device) { detail::throw_known_fault(*device); },
      "device"_a);
  m.def("record_read", &record_read, "x"_a, WithoutGil(),
        "Counts as an operation on the current stream that reads x.");
  m.def("record_write", &record_write, "x"_a, WithoutGil(),
        "Counts as an operation on the current stream that writes x.");
}

}  // namespace

void bind_context(nb::module_& module) {
  nb::class_<Counters>(module, "Counters")
      .def_ro("kernel_launches", &Counters::kernel_launches)
      .def_ro("system_allocations", &Counters::system_allocations)
      .def_ro("bytes_in_use", &Counters::bytes_in_use)
      .def_ro("peak_bytes_in_use", &Counters::peak_bytes_in_use)
      .def_ro("bytes_cached", &Counters::bytes_cached)
      .def_ro("synchronizations", &Counters::synchronizations)
      .def_ro("transfers", &Counters::transfers);

  nb::class_<Context>(module, "Context",
                      "The threads, stream and memory of the operations in a `with` block.")
      .def(
          "__init__",
          [](Context* self, std::optional<int> threads, const std::string& kernels,
             const DeviceLike& device, std::optional<uintptr_t> stream) {
            new (self) Context({.threads = threads.value_or(get_num_threads()),
                                .kernels = choose<Kernels>("kernels", kernels,
                                                           {{"tuned", Kernels::tuned},
                                                            {"reference", Kernels::reference},
                                                            {"hopper", Kernels::hopper}}),
                                .device = *device,
                                .stream = stream_from(stream.value_or(0))});
          },
          nb::kw_only(), "threads"_a = nb::none(), "kernels"_a = "tuned", "device"_a = "cpu",
          "stream"_a = nb::none())
      .def(
          "__enter__",
          [](Context& self) -> Context& {
            entered.emplace_front(self);
            return self;
          },
          nb::rv_policy::none)
      .def(
          "__exit__", [](const Context& self, const nb::args&) { leave(self); },
          nb::sig("def __exit__(self, *args: object) -> None"))
      .def("threads", &Context::threads)
      .def_prop_ro("device", [](const Context& self) { return printed(self.device()); })
      .def("synchronize", &Context::synchronize, WithoutGil(),
           "Waits for the stream, and raises if its kernels met bad data.")
      .def("counters", &Context::counters)
      .def("reset_counters", &Context::reset_counters)
      .def("release_memory", &Context::release_memory, WithoutGil())
      .def("start_profile", &Context::start_profile,
           "Times each operation from now on, and forgets those timed before.")
      .def("stop_profile", &Context::stop_profile)
      .def("write_profile", &Context::write_profile, "path"_a, WithoutGil(),
           "As a Chrome trace, which Perfetto opens.");
  bind_current_context(module);
  detail::set_interrupt_check(raise_pending_signal);
}

}  // namespace jagged::python
