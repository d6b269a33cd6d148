// The ways to build a Ragged from the caller's lists.

#include <algorithm>

#include "src/core/op.h"
#include "src/core/ragged_impl.h"
#include "src/core/shape.h"
#include "src/ops/indices.h"

namespace jagged {
namespace {

enum Input : uint8_t { kOffsets, kLengths, kStatedMin, kStatedMax, kBound };

void check_stated_lengths(const Call& call, const Ragged& ragged) {
  const std::vector<int64_t>& lengths = host_lengths(ragged);
  const auto reject = [&](std::string_view option, Input input, const SymInt& length) {
    if (lengths.empty()) {
      fail(call.name, "{} = {} was stated for no sequences", option, call.size(input));
    }
    fail(call.name, "{} = {} was stated, but sequence {} has length {}{}", option, call.size(input),
         std::ranges::find(lengths, length.value()) - lengths.begin(), length,
         input == kStatedMax && length < call.size(input)
             ? " and none is longer; use length_bound for a loose bound"
             : "");
  };
  if (call.has(kStatedMin) && call.size(kStatedMin) != ragged.min_seqlen()) {
    reject("min_seqlen", kStatedMin, ragged.min_seqlen());
  }
  if (call.has(kStatedMax) && call.size(kStatedMax) != ragged.max_seqlen()) {
    reject("max_seqlen", kStatedMax, ragged.max_seqlen());
  }
  if (call.has(kBound) && call.size(kBound) < ragged.max_seqlen()) {
    reject("length_bound", kBound, ragged.max_seqlen());
  }
}

Types from_lengths_type(const Call& call) {
  check_indices(call.name, "lengths", call.tensor(kLengths));
  return {RaggedType{call.tensor(kLengths).size(0)}};
}

Values derive_from_lengths(const Call& call, const Types& /*types*/) {
  std::vector<int64_t> lengths = read_indices(call.name, "lengths", call.tensor(kLengths));
  int64_t total = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] > kMaxElements - total) {
      fail(call.name, "lengths[{}] = {} takes the batch past the limit of 2^56 tokens", i,
           lengths[i]);
    }
    total += lengths[i];
  }
  const Ragged ragged = make_ragged(std::move(lengths));
  check_stated_lengths(call, ragged);
  return {ragged};
}

Types from_offsets_type(const Call& call) {
  check_indices(call.name, "offsets", call.tensor(kOffsets));
  const SymInt batch_size = call.tensor(kOffsets).size(0) - 1;
  if (batch_size < 0) {
    fail(call.name, "offsets[0] is missing; a batch of no sequences has the offsets [0]");
  }
  if (call.has(kLengths)) {
    check_indices(call.name, "lengths", call.tensor(kLengths));
    if (call.tensor(kLengths).size(0) != batch_size) {
      fail(call.name, "there must be one more offset than lengths, but there are {} and {}",
           batch_size + 1, call.tensor(kLengths).size(0));
    }
  }
  return {RaggedType{batch_size}};
}

Values derive_from_offsets(const Call& call, const Types& /*types*/) {
  std::vector<int64_t> offsets = read_indices(call.name, "offsets", call.tensor(kOffsets));
  const bool has_lengths = call.has(kLengths);
  std::vector<int64_t> lengths = has_lengths
                                     ? read_indices(call.name, "lengths", call.tensor(kLengths))
                                     : std::vector<int64_t>(offsets.size() - 1);
  for (size_t i = 0; i < lengths.size(); ++i) {
    const int64_t room = offsets[i + 1] - offsets[i];
    if (room < 0) {
      fail(call.name, "offsets must not decrease, but offsets[{}] = {} follows offsets[{}] = {}",
           i + 1, offsets[i + 1], i, offsets[i]);
    }
    if (!has_lengths) lengths[i] = room;
    if (lengths[i] > room) {
      fail(call.name, "lengths[{0}] = {1} from offsets[{0}] = {2} runs past offsets[{3}] = {4}", i,
           lengths[i], offsets[i], i + 1, offsets[i + 1]);
    }
  }
  if (offsets.back() > kMaxElements) {
    fail(call.name, "offsets[{}] = {} is past the limit of 2^56 tokens", lengths.size(),
         offsets.back());
  }
  const Ragged ragged = with_offsets(make_ragged(std::move(lengths)), std::move(offsets));
  check_stated_lengths(call, ragged);
  return {ragged};
}

constexpr Op kFromLengths{"Ragged::from_lengths", from_lengths_type, derive_from_lengths};
constexpr Op kFromOffsets{"Ragged::from_offsets", from_offsets_type, derive_from_offsets};

Ragged build(const Op& op, const Value& offsets, const Value& lengths,
             const RaggedOptions& options) {
  return apply<Ragged>(
      op, {offsets, lengths, optional_value(options.min_seqlen), optional_value(options.max_seqlen),
           optional_value(options.length_bound)});
}

}  // namespace

Ragged Ragged::from_lengths(const Indices& lengths, const RaggedOptions& options) {
  return build(kFromLengths, {}, lengths.tensor(), options);
}

Ragged Ragged::from_offsets(const Indices& offsets, const RaggedOptions& options) {
  return build(kFromOffsets, offsets.tensor(), {}, options);
}

Ragged Ragged::from_offsets(const Indices& offsets, const Indices& lengths,
                            const RaggedOptions& options) {
  return build(kFromOffsets, offsets.tensor(), lengths.tensor(), options);
}

}  // namespace jagged
