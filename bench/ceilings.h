#pragma once

#include <cstddef>

// What this machine can do at best. With C's linkage, so that Python can load them.
extern "C" {

// float32 operations per second of fused multiply-adds on registers, with the widest vectors.
double jagged_fma_peak(int threads);

// Bytes per second of doing nothing but read, in the fastest of several orders.
double jagged_read_bandwidth(const void* const* arrays, const size_t* bytes, int count,
                             int threads);
}
