#include "src/ops/attention/pool.h"

#include <algorithm>
#include <bit>

#include "jagged/views.h"
#include "kernels/interface/dtypes/dtype_dispatch.h"
#include "src/core/ragged/batch_arguments.h"
#include "src/core/ragged/faults.h"
#include "src/core/ragged/ragged_impl.h"
#include "src/core/symbols/tracer.h"
#include "src/core/tensor/shape.h"
#include "src/core/tensor/tensor_impl.h"
#include "src/ops/attention/heads.h"
#include "src/ops/operand.h"

namespace jagged {
namespace {

// A GPU's kernels keep a page's number in 32 bits.
constexpr int64_t kMaxGpuPages = INT32_MAX;

void check_pool(std::string_view operation, std::string_view what, const Tensor& pool) {
  if (pool.dim() != 4) {
    fail(operation, "the pool of {} must be [pages, page_size, Hkv, D], not {}{}", what, pool,
         pool.dim() == 5 ? "; choose a layer with layer()" : "");
  }
  check_computable(operation, pool, DType::float32);
  if (!is_floating_point(pool.dtype())) {
    fail(operation, "the pool of {} must be f32, f16 or bf16, not {}", what, pool);
  }
}

}  // namespace

PagedKV PagedKV::layer(const SymInt& index) const {
  if (keys.dim() != 5 || values.dim() != 5) {
    fail("PagedKV::layer", "keys {} and values {} must be [layers, pages, page_size, Hkv, D]", keys,
         values);
  }
  return {keys[index], values[index], page_table, lengths};
}

Value Pool::table_of(const PagedKV& kv) {
  return std::visit([](const auto& table) { return Value(table); }, kv.page_table);
}

void Pool::check(std::string_view what, const JaggedTensor& batch, const SymInt& sequences) const {
  check_pool(name_, "keys", keys());
  check_pool(name_, "values", values());
  if (keys().size(0) != values().size(0) || keys().size(1) != values().size(1)) {
    fail(name_, "keys {} and values {} must have the same pages", keys(), values());
  }
  const int64_t page_size = keys().size(1).value();
  if (!std::has_single_bit(static_cast<uint64_t>(page_size)) || page_size > kLargestPage) {
    fail(name_, "the page size of {} is {}, not a power of two up to 2^30", keys(), page_size);
  }
  if (active_tracer == nullptr && keys().device().is_cuda() && keys().size(0) > kMaxGpuPages) {
    fail(name_, "the pool {} is past the limit of 2^31 - 1 pages on a GPU", keys());
  }

  const Operand table(page_table());
  check_computable(name_, table, DType::int32);
  if (table.dim() != 2 || !kernels::IndexDTypes::contains(table.dtype())) {
    fail(name_, "the page table must be [B, width] or [B, j] of i32 or i64, not {}", table);
  }
  const SymInt rows = table.batch() != nullptr ? table.batch()->size(0) : table.values().size(0);
  if (rows != sequences || lengths().batch_size() != sequences) {
    fail(name_,
         "{} {}, the page table {} and the {} lengths must have the same number of sequences", what,
         batch, table, lengths().batch_size());
  }
}

SymInt Pool::capacity() const {
  const Operand table(page_table());
  return product(table.value_sizes()) * keys().size(1);
}

int64_t Pool::slots(const SymInt& entries) const {
  const int64_t page_size = keys().size(1).value();
  return std::min(entries.value(), kMaxElements / page_size) * page_size;
}

int64_t Pool::longest_possible() const {
  const Operand table(page_table());
  const SymInt widest = table.batch() != nullptr ? SymInt(jagged::longest_possible(*table.batch()))
                                                 : table.values().size(1);
  return std::min(length_bound(lengths()), slots(widest));
}

kernels::PageTable Pool::table() const {
  const Operand given(page_table());
  const Tensor& entries = given.values();
  kernels::PageTable table{.entries = {entries.data(), entries.dtype(), entries.strides().back()},
                           .shift = std::countr_zero(static_cast<uint64_t>(keys().size(1).value())),
                           .pool_pages = keys().size(0).value()};
  if (const JaggedTensor* batch = given.batch()) {
    const kernels::Tokens rows = tokens(*batch);
    table.starts = rows.starts;
    table.counts = lengths_of(*batch).lengths;
    table.unchecked_capacity = rows.unchecked_capacity;
  } else {
    table.row_stride = entries.strides()[0];
    table.width = entries.size(1).value();
  }
  return table;
}

kernels::Lengths Pool::key_lengths() const {
  // Sequences may share pages, so it is the table that bounds them, not the pool.
  const int64_t room = slots(product(Operand(page_table()).value_sizes()));
  kernels::Lengths found = lengths_of(lengths(), keys().device(), room);
  if (!found.on_host) found.length_bound = longest_possible();
  return found;
}

kernels::Tokens Pool::pages_of(const Tensor& pool) {
  const kernels::Strided all = strided(pool);
  return {.rows = all.without_first_dim(), .sequence_stride = all.strides[0]};
}

void check_pages_on_host(std::string_view operation, const kernels::PageUse& use) {
  for (int64_t sequence = 0; sequence < use.newest.count; ++sequence) {
    if (const kernels::Fault fault = use.check(sequence)) throw_fault(operation, fault);
  }
}

}  // namespace jagged
