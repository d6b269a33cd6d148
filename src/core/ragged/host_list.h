#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

// Memory for a batch's lengths and offsets on the host. For a million sequences, fresh pages cost
// more than filling them, so a few large lists are kept for the next batch.
namespace jagged {

// Its entries hold anything.
std::vector<int64_t> host_list(size_t size);
void recycle_host_list(std::vector<int64_t> list) noexcept;

}  // namespace jagged
