#pragma once

#include <functional>

#include "src/ops/batching/offsets_rule.h"

// For operations that take a list with a batch, or make a Ragged from other batches. Each of these
// may be on the host or on a GPU.
namespace jagged {

// `list` as an input for work on `device`. Like a Ragged, one on the host serves any device.
Tensor list_for(const Tensor& list, Device device);

// Throws unless `list` is on the host or on x's device. `what` names it in the message.
void check_list_device(std::string_view operation, std::string_view what, const Tensor& list,
                       const JaggedTensor& x);

// As check_indices, for a list with an entry for each sequence.
void check_per_sequence(std::string_view operation, std::string_view what, const Tensor& list,
                        const SymInt& batch_size);

// build_ragged on `device`. `describe` runs as part of the operation, so it may use lists_of.
Ragged build_ragged_from_batches(const Call& call, Device device,
                                 const std::function<OffsetsRule()>& describe);

// For a running operation, which uploads the lists of a Ragged on the host.
kernels::BatchLists lists_of(const Ragged& ragged, Device device);

enum class Part : uint8_t { head, tail };

// Where the first counts[i] tokens of each sequence lie, or the rest. `counts` is on `device`.
Ragged part_of_each(const Call& call, const Ragged& whole, const kernels::IntegerList& counts,
                    Device device, Part part);

}  // namespace jagged
