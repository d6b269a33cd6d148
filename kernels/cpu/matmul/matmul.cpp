// Cuts a list of products into blocks, and shares them among threads.

#include "kernels/interface/linear/matmul.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/matmul/block.h"
#include "kernels/interface/interrupts.h"
#include "kernels/interface/scratch.h"

namespace jagged::kernels::cpu {
namespace {

// A band of rows meets every column before the next starts, so that it stays in the last cache.
constexpr int64_t kMaxBandRows = 768;
constexpr int64_t kUnitRows = int64_t{4} * kTileRows;
// With fewer, units are made narrower, so that threads can share them evenly.
constexpr int64_t kFewUnits = 32;
// In multiply-adds. Less than this is done sooner than another thread wakes.
constexpr double kMinTask = 1 << 18;

// Reading b takes as long as a few rows do, and writing a result as long as a few terms.
double cost_of(const Product& product) {
  if (product.rows == 0) return 0;
  return static_cast<double>(product.rows + 4) * static_cast<double>(product.depth + 8) *
         static_cast<double>(product.columns);
}

// Numbers a product's units, each kUnitRows of a block: down a band, across it, band by band.
class Units {
 public:
  explicit Units(const Product& product)
      : rows_(product.rows),
        columns_(product.columns),
        bands_(ceil_div(rows_, kMaxBandRows)),
        down_(bands_ == 0 ? 0 : ceil_div(rows_, bands_ * kUnitRows)),
        width_(bands_ * down_ * columns_ < kFewUnits * kBlockColumns ? kWidestTile : kBlockColumns),
        across_(ceil_div(columns_, width_)) {}

  int64_t count() const { return bands_ * across_ * down_; }

  // Calls body(rows, columns) on the tallest blocks that cover those units.
  template <class Body>
  void for_each_block(Span units, const Body& body) const {
    for (int64_t unit = units.begin; unit < units.end;) {
      const int64_t strip = unit / down_;
      const int64_t taken = std::min(units.end, (strip + 1) * down_) - unit;
      const int64_t row = (strip / across_ * down_ + unit % down_) * kUnitRows;
      const int64_t column = strip % across_ * width_;
      const Span rows = {row, std::min(rows_, row + taken * kUnitRows)};
      if (!rows.empty()) body(rows, Span{column, std::min(columns_, column + width_)});
      unit += taken;
    }
  }

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t bands_;
  int64_t down_;
  int64_t width_;
  int64_t across_;
};

struct Position {
  int64_t product = 0;
  int64_t unit = 0;
};

// Where each task starts, and where the last ends. Tasks shrink as the work runs out: the first
// ones keep their operands in cache, and the last let the threads finish together.
template <class Args>
std::vector<Position> cut_into_tasks(const Args& args, double cost, int threads) {
  std::vector<Position> cuts = {{}};
  const auto next_size = [&] { return std::max(cost / (2 * threads), kMinTask); };
  double room = next_size();
  for (int64_t index = 0; index < args.count(); ++index) {
    const Product product = args.product(index);
    const int64_t units = Units(product).count();
    for (int64_t unit = 0; unit < units;) {
      if (room <= 0) {
        cuts.push_back({index, unit});
        room = next_size();
      }
      const double each = cost_of(product) / static_cast<double>(units);
      const int64_t taken = std::min(units - unit, static_cast<int64_t>(room / each) + 1);
      unit += taken;
      room -= each * static_cast<double>(taken);
      cost -= each * static_cast<double>(taken);
    }
  }
  cuts.push_back({args.count(), 0});
  return cuts;
}

// What a list of products needs in all: time, and floats of scratch memory for each worker.
struct Needs {
  double cost = 0;
  int64_t panels = 0;
  int64_t sums = 0;

  void add(const Product& product) {
    cost += cost_of(product);
    const int64_t width =
        std::min(ceil_div(product.columns, kWidestTile) * kWidestTile, kBlockColumns);
    if (product.b.panel_stride == 0 || product.b.dtype != DType::float32) {
      panels = std::max(panels, std::min(product.depth, kChunkDepth) * width);
    }
    if (!holds_sums(product.out) || product.columns % kWidestTile != 0) {
      sums = std::max(sums, std::min(product.rows, kMaxBandRows) * width);
    }
  }
};

template <class Args>
void multiply_all(const Args& args, const Epilogue& epilogue, Resources& resources) {
  const int64_t count = args.count();
  Needs needs;
  for (int64_t index = 0; index < count; ++index) needs.add(args.product(index));
  std::vector<Position> cuts;
  if (resources.threads() > 1 && needs.cost > 2 * kMinTask) {
    cuts = cut_into_tasks(args, needs.cost, resources.threads());
  }
  const int64_t tasks = cuts.empty() ? 1 : std::ssize(cuts) - 1;
  const int64_t floats = needs.panels + needs.sums;
  const Scratch scratch(
      resources, std::min<int64_t>(tasks, resources.threads()) * floats * int64_t{sizeof(float)});

  const MultiplyBlock multiply = find_multiply_block();
  const auto run = [&](Position from, Position to, int worker) {
    float* own = scratch.as<float>() + worker * floats;
    for (int64_t index = from.product; index <= to.product && index < count; ++index) {
      const Product product = args.product(index);
      const Units units(product);
      units.for_each_block(
          {index == from.product ? from.unit : 0, index == to.product ? to.unit : units.count()},
          [&](Span rows, Span columns) {
            check_for_interrupt();
            multiply({product, epilogue, rows, columns}, {own, own + needs.panels});
          });
    }
  };
  if (tasks == 1) return run({}, {count, 0}, 0);
  resources.parallel_for(
      tasks, [&](int64_t task, int worker) { run(cuts[task], cuts[task + 1], worker); });
}

}  // namespace

void matmul(const MatmulArgs& args, Resources& resources) {
  multiply_all(args, args.epilogue, resources);
}

void project_sequences(const ProjectSequencesArgs& args, Resources& resources) {
  multiply_all(args, {}, resources);
}

void contract_sequences(const ContractSequencesArgs& args, Resources& resources) {
  multiply_all(args, {}, resources);
}

void pairwise(const PairwiseArgs& args, Resources& resources) { multiply_all(args, {}, resources); }

}  // namespace jagged::kernels::cpu
