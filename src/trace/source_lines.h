#pragma once

#include <cstdint>
#include <string>

namespace jagged::tracing {

// Such as "encoder.cpp:41". Empty in the library's own code, and where no line is known.
std::string users_line(uintptr_t address);

}  // namespace jagged::tracing
