#pragma once

#include <any>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace jagged::kernels {

// Keeps what a kernel works out from a batch's lengths, so that a model's layers share it.
class PlanCache {
 public:
  // Whatever else the plan depends on.
  using Key = std::array<int64_t, 11>;
  // Gives device memory that lives as long as the plan. It may be called once.
  using Allocate = std::function<std::byte*(int64_t bytes)>;
  using Make = std::function<std::any(const Allocate&)>;

  // The plan, valid for this launch and ready in the stream's order.
  virtual std::any find_or_make(const Key& key, const Make& make) = 0;

 protected:
  ~PlanCache() = default;
};

}  // namespace jagged::kernels
