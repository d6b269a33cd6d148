#pragma once

#include <vector>

#include "bench/workload.h"

namespace jagged::bench {

void register_benchmarks(const std::vector<Workload>& workloads, int threads);

}  // namespace jagged::bench
