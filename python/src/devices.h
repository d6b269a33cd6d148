#pragma once

#include <jagged/jagged.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>

#include "deferred.h"
#include "protocols.h"

// Devices and streams as Python spells them: strings and integers.
namespace jagged::python {

// A string or a torch.device. A caster cannot throw, so the call parses it.
struct DeviceLike {
  Device operator*() const;

  std::string name;
};

inline Device or_current(const std::optional<DeviceLike>& device) {
  return device ? **device : current_device();
}

// 0 is the default stream to CUDA, and 1 is to DLPack.
CudaStream stream_from(uintptr_t handle);
uintptr_t handle_of(CudaStream stream);

}  // namespace jagged::python

namespace nanobind::detail {

template <>
struct type_caster<jagged::python::DeviceLike> {
  NB_TYPE_CASTER(jagged::python::DeviceLike, const_name("str | _TorchDevice"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    static const jagged::python::AttributeName type("type"), index("index");
    if (!isinstance<str>(source) &&
        !(type.is_defined_for(source) && index.is_defined_for(source))) {
      return false;
    }
    return jagged::python::try_reading(flags, cleanup, [&] {
      const str text(source);
      const char* name = text.c_str();
      if (name == nullptr) throw python_error();
      value.name = name;
      return true;
    });
  }
};

}  // namespace nanobind::detail
