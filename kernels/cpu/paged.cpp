#include "kernels/interface/attention/paged.h"

#include "kernels/cpu/convert.h"
#include "kernels/cpu/parallel.h"

namespace jagged::kernels::cpu {
namespace {

bool has_adjacent_heads(const Strided& rows) {
  return rows.strides[1] == rows.sizes[2] * rows.strides[2];
}

void append_tokens(const PageUse& use, const AppendArgs::Copy& copy, int64_t sequence, Span some) {
  const Strided& from = copy.source.rows;
  const Strided& to = copy.pool.rows;
  const ConvertRun move = convert_run(from.dtype, to.dtype);
  const bool is_one_run = has_adjacent_heads(from) && has_adjacent_heads(to);
  const int64_t runs = is_one_run ? 1 : from.sizes[1];
  const int64_t elements = from.sizes[2] * (is_one_run ? from.sizes[1] : 1);
  const int64_t first_position = use.tokens(sequence).begin;
  for (int64_t i = some.begin; i < some.end; ++i) {
    const int64_t source = copy.source.offset(sequence, i);
    const int64_t slot = use.table.offset(copy.pool, sequence, first_position + i);
    for (int64_t run = 0; run < runs; ++run) {
      move(from.at(source + run * from.strides[1]), from.strides[2],
           to.at(slot + run * to.strides[1]), to.strides[2], elements);
    }
  }
}

}  // namespace

void append_kv(const AppendArgs& args, Resources& resources) {
  int64_t token_bytes = 0;
  for (const auto& [source, pool] : args.copies) {
    token_bytes += pool.rows.without_first_dim().numel() * element_size(pool.rows.dtype);
  }
  parallel_tokens(resources, args.use.newest, token_bytes, [&](int64_t sequence, Span tokens) {
    for (const AppendArgs::Copy& copy : args.copies) {
      append_tokens(args.use, copy, sequence, tokens);
    }
  });
}

}  // namespace jagged::kernels::cpu
