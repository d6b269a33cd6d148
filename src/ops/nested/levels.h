#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "jagged/nested_tensor.h"

// What the operations on a NestedTensor share.
namespace jagged {

// Far beyond any use, and low enough for code that recurses on the levels.
inline constexpr int64_t kMaxDepth = 64;

// Its type, for messages.
std::string describe(const NestedTensor& x);

// Outermost first.
using Groups = std::vector<Ragged>;

// The first `count` levels of x; by default all but the last.
Groups groups_of(const NestedTensor& x, int64_t count);
inline Groups groups_of(const NestedTensor& x) { return groups_of(x, x.depth() - 1); }

// This trusts that each group is packed, on the host, and has as many tokens as the next has
// sequences.
NestedTensor nest(Groups groups, JaggedTensor innermost);

// A Ragged as a level of Groups, which may wait for a GPU.
Ragged as_group(const Ragged& ragged);

// x without its first `count` levels.
NestedTensor below(const NestedTensor& x, int64_t count);
// `inner` under `groups`, which are trusted likewise.
NestedTensor nest(Groups groups, const NestedTensor& inner);

// A row for each sequence of x's last level, in place of that level: [N, ...] gives [B, j0, ...].
NestedTensor in_place_of_last_level(std::string_view operation, const NestedTensor& x, Tensor rows);

// A feature dimension of x as one of x.innermost(). Throws for any other. `spare` is as in
// wrap_dim.
int64_t innermost_dim(std::string_view operation, const NestedTensor& x, int64_t dim,
                      int64_t spare = 0);

// Throws, naming the first list that differs, unless their first `count` levels are the same sizes.
void check_same_levels(std::string_view operation, const NestedTensor& a, const NestedTensor& b,
                       int64_t count);

// Repeats each entry of dimension 0 for all that it groups, through each of `groups` in turn.
Tensor repeated_down(Tensor x, std::span<const Ragged> groups);
JaggedTensor repeated_down(const JaggedTensor& x, std::span<const Ragged> groups);

// i64[B, j] on the host: `first`, first + 1, ... for the entries that a level groups.
JaggedTensor numbered_entries(const Ragged& group, const SymInt& first = 0);

// [longest, j, ...]: sequence i holds token i of each of x's that has one. x is [B, j, ...].
JaggedTensor tokens_by_position(const JaggedTensor& x);

// The values of x, with no holes and no spare tokens. Lengths on a GPU are fetched.
Tensor exact_values(const JaggedTensor& x);

}  // namespace jagged
