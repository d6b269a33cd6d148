#include <algorithm>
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

}  // namespace

void bind_context(nb::module_& module) {
  nb::class_<Counters>(module, "Counters")
      .def_ro("kernel_launches", &Counters::kernel_launches)
      .def_ro("system_allocations", &Counters::system_allocations)
      .def_ro("bytes_in_use", &Counters::bytes_in_use)
      .def_ro("peak_bytes_in_use", &Counters::peak_bytes_in_use)
      .def_ro("bytes_cached", &Counters::bytes_cached);

  nb::class_<Context>(module, "Context",
                      "The threads and memory of the operations in a `with` block.")
      .def(
          "__init__",
          [](Context* self, int threads, const std::string& kernels) {
            new (self) Context({.threads = threads,
                                .kernels = choose<Kernels>("kernels", kernels,
                                                           {{"tuned", Kernels::tuned},
                                                            {"reference", Kernels::reference}})});
          },
          nb::kw_only(), "threads"_a = 1, "kernels"_a = "tuned")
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
      .def("counters", &Context::counters)
      .def("reset_counters", &Context::reset_counters)
      .def("release_memory", &Context::release_memory);
  module.def("release_memory", &release_memory,
             "Frees the cache of the context that this thread is using.");
}

}  // namespace jagged::python
