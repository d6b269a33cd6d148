#pragma once

#include <cstdint>
#include <span>

#include "jagged/nested_int.h"

// The process-wide registry of nested ints. It is thread-safe, and an entry leaves it with the last
// NestedInt that refers to it.
namespace jagged::registry {

NestedInt intern(std::span<const int64_t> lengths);

// The same with a given hash, so that tests can force collisions.
NestedInt intern(std::span<const int64_t> lengths, size_t hash);

int64_t size();

}  // namespace jagged::registry
