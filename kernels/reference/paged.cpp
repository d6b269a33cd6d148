#include "kernels/interface/attention/paged.h"

#include <cstring>

namespace jagged::kernels::reference {

void append_kv(const AppendArgs& args, Resources& /*resources*/) {
  const PageUse& use = args.use;
  for (const auto& [source, pool] : args.copies) {
    for (int64_t sequence = 0; sequence < use.newest.count; ++sequence) {
      const int64_t count = use.newest.lengths[sequence];
      for (int64_t i = 0; i < count; ++i) {
        const int64_t from = source.offset(sequence, i);
        const int64_t to =
            use.table.offset(pool, sequence, use.lengths.lengths[sequence] - count + i);
        for (int64_t head = 0; head < source.rows.sizes[1]; ++head) {
          for (int64_t feature = 0; feature < source.rows.sizes[2]; ++feature) {
            const auto element = [&](const Strided& rows, int64_t token) {
              return rows.at(token + head * rows.strides[1] + feature * rows.strides[2]);
            };
            std::memcpy(element(pool.rows, to), element(source.rows, from),
                        element_size(pool.rows.dtype));
          }
        }
      }
    }
  }
}

}  // namespace jagged::kernels::reference
