// The operations as methods: x.sum(1) is sum(x, 1).

#include "bindings.h"

namespace jagged::python {
namespace {

using namespace nb::literals;

// For x.view(2, 3) as well as x.view((2, 3)).
nb::tuple with_list_gathered(const nb::tuple& args) {
  const bool is_spread =
      args.size() > 2 ||
      (args.size() == 2 && (PySequence_Check(args[1].ptr()) == 0 || as_integer(args[1])));
  return is_spread ? nb::make_tuple(args[0], nb::handle(args)[nb::slice(size_t{1}, args.size())])
                   : args;
}

// A method for each function whose first parameter is a tensor to work on, and may be of this
// class, which signatures call `spelling`. Its overloads differ only in what the stubs show.
template <class AnyTensor>
void add_functions_as_methods(const nb::module_& module, const std::string& spelling) {
  const nb::module_ re = nb::module_::import_("re");
  const nb::object pattern =
      re.attr("compile")(R"(def ((?!_|record_)\w+)\((?:x|a|destination): (?:[^,[)]*[ .])?)" +
                         spelling + R"(\b[^,)]*(.*))");
  auto type = class_of<AnyTensor>();
  for (const auto [name, function] : nb::dict(module.attr("__dict__"))) {
    if (!nb::hasattr(function, "__nb_signature__") || nb::hasattr(type, name)) continue;
    for (const nb::handle overload : function.attr("__nb_signature__")) {
      const nb::object match = pattern.attr("match")(overload[0]);
      if (match.is_none()) continue;
      const auto rest =
          nb::cast<std::string>(re.attr("sub")(R"(\\\d+)", "...", match[nb::int_(2)]));
      const bool takes_list = rest.starts_with(", shape:") || rest.starts_with(", dims:");
      const auto def = [&](const std::string& after_self) {
        const std::string text = nb::str(name).c_str();
        const std::string head = "def " + text + "(self";
        type.def(
            text.c_str(),
            [function = nb::borrow(function), takes_list](const nb::args& args,
                                                          const nb::kwargs& kwargs) {
              return takes_list ? function(*with_list_gathered(args), **kwargs)
                                : function(*args, **kwargs);
            },
            nb::sig((head + after_self).c_str()),
            overload[1].is_none() ? "" : nb::str(overload[1]).c_str());
      };
      def(rest);
      if (takes_list) def(", *each: int | NestedInt" + rest.substr(rest.rfind(") ->")));
    }
  }
}

template <class AnyTensor>
void add_shorthands() {
  auto type = class_of<AnyTensor>();
  type.def_prop_ro("ndim", &AnyTensor::dim)
      .def(
          "size", [](nb::handle x) { return nb::object(x.attr("shape")); },
          nb::sig("def size(self) -> tuple[int | NestedInt, ...]"))
      .def(
          "detach", [](const AnyTensor& x) { return stop_gradient(x); }, WithoutGil())
      .def(
          "cpu", [](const AnyTensor& x) { return to(x, Device::cpu()); }, WithoutGil())
      .def(
          "cuda",
          [](const AnyTensor& x) { return x.device().is_cuda() ? x : to(x, Device::cuda()); },
          WithoutGil());
  // Last, since in the stubs these hide the built-in types of their names.
  for (const auto& [name, dtype] : {std::pair("half", DType::float16),
                                    {"bfloat16", DType::bfloat16},
                                    {"long", DType::int64},
                                    {"float", DType::float32},
                                    {"int", DType::int32},
                                    {"bool", DType::boolean}}) {
    type.def(
        name, [dtype](const AnyTensor& x) { return to(x, dtype); }, WithoutGil());
  }
}

}  // namespace

void add_methods(nb::module_& module) {
  add_functions_as_methods<Tensor>(module, "_TensorLike");
  add_functions_as_methods<JaggedTensor>(module, "JaggedTensor");
  add_functions_as_methods<NestedTensor>(module, "NestedTensor");
  add_shorthands<Tensor>();
  add_shorthands<JaggedTensor>();
  add_shorthands<NestedTensor>();
}

}  // namespace jagged::python
