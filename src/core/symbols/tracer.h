#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "jagged/value.h"
#include "src/core/ragged/registry.h"
#include "src/core/symbols/symbols.h"

// All that the core asks of a trace in progress. src/transforms provides it.
namespace jagged {

struct Op;
struct Call;

// What a Tensor has in place of memory. One without symbols is only a shape, and in no trace.
struct Placeholder {
  std::shared_ptr<Symbols> symbols;
  // The tensor is this variable, or else its values.
  int variable = 0;
};

struct SymbolicLengths final : NestedInt::Impl {
  std::shared_ptr<Symbols> symbols;
  int id = 0;

  std::optional<int64_t> label() const override { return symbols->lengths_class(id); }
  const SymbolicLengths* symbolic() const override { return this; }
};

struct SymbolicRagged {
  std::shared_ptr<const SymbolicLengths> lengths;
  SymInt batch_size;
  Device device;
  // False where it may or may not be.
  bool is_packed = false;
  int variable = 0;
  // The variable to measure: the argument that it came with, or else itself.
  int source = 0;
  // The source of the first Ragged whose list of lengths this one will share.
  int family = 0;
};

class Tracer {
 public:
  virtual const Symbols& symbols() const = 0;
  virtual Values record(const Op& op, const Call& call, const Value& out) = 0;

  // A captured Ragged as a constant of the trace; a symbolic one as it is.
  virtual Ragged lift(const Ragged& ragged) = 0;
  // The real one behind it, unless it is computed in the trace.
  virtual std::optional<Ragged> example(const Ragged& ragged) const = 0;
  // These take symbolic ones.
  virtual SymInt measure(const Ragged& ragged, Measure measure) = 0;
  virtual SymInt piece_end(const Ragged& ragged, int piece, int64_t budget) = 0;
  virtual Ragged packed(const Ragged& ragged) = 0;
  virtual Ragged on_host(const Ragged& ragged) = 0;
  virtual Tensor offsets(const Ragged& ragged) = 0;
  virtual Tensor lengths(const Ragged& ragged) = 0;
  virtual bool same_lengths(const SymbolicLengths& a, const SymbolicLengths& b) = 0;

  // The function gets at a real tensor's memory itself: to read it, or perhaps to write.
  virtual void will_read(const Tensor& x) = 0;
  virtual void will_expose(const Tensor& x) = 0;

  virtual bool may_overlap(const Value& a, const Value& b) = 0;
  // Whether both may be views of one argument or result.
  virtual bool share_owner(const Value& a, const Value& b) = 0;
  // Whether a gradient may be taken of what is being recorded.
  virtual bool is_differentiating() const = 0;

  // The number of the place in the user's code that is running.
  virtual int call_site() = 0;
  // Reports what cannot be traced: by throwing, or to `examine`, and then the caller carries on.
  virtual void obstruct(const std::string& problem) = 0;
  // Zeros to carry on with.
  virtual void* stand_in(int64_t bytes) = 0;

 protected:
  ~Tracer() = default;
};

// Null unless this thread is tracing.
inline thread_local constinit Tracer* active_tracer = nullptr;

// The active one. Throws unless these are its symbols.
Tracer& tracer_of(const Symbols& symbols);

// Marks code whose comparisons check an operation's inputs. Where one depends on data, a trace
// takes it to pass, and checks that in each call. So it must be written as `if (bad) fail`, or as
// an equality with something other than a constant below 1.
class Checks {
 public:
  explicit Checks(std::string_view operation) : outer_(current) {
    if (current.empty()) current = operation;
  }
  Checks(const Checks&) = delete;
  Checks& operator=(const Checks&) = delete;
  ~Checks() { current = outer_; }

  // The outermost; empty outside any.
  static std::string_view operation() { return current; }

 private:
  static inline thread_local constinit std::string_view current = {};
  std::string_view outer_;
};

// Gives what is recorded meanwhile this source, in place of the line of code that is running.
class KnownSource {
 public:
  explicit KnownSource(std::string_view source) : outer_(std::exchange(current, source)) {}
  explicit KnownSource(std::string&& temporary) = delete;
  KnownSource(const KnownSource&) = delete;
  KnownSource& operator=(const KnownSource&) = delete;
  ~KnownSource() { current = outer_; }

  // Empty outside any.
  static std::string_view text() { return current; }

 private:
  static inline thread_local constinit std::string_view current = {};
  std::string_view outer_;
};

// Makes a tracer the active one for a while. With none, operations run.
class TracerScope {
 public:
  explicit TracerScope(Tracer* tracer) : outer_(std::exchange(active_tracer, tracer)) {}
  TracerScope(const TracerScope&) = delete;
  TracerScope& operator=(const TracerScope&) = delete;
  ~TracerScope() { active_tracer = outer_; }

 private:
  Tracer* outer_;
};

// Null for what has memory.
const Placeholder* placeholder_of(const Tensor& x);
// Null for a real Ragged.
const SymbolicRagged* symbolic_part(const Ragged& ragged);
Tensor placeholder_tensor(DType dtype, Shape sizes, Device device, Placeholder placeholder);

// Whether it is, or holds, a placeholder or a symbolic Ragged.
bool lacks_data(const Value& value);
// Throws if it holds anything of a trace that is not the active one.
void check_own_trace(const Value& value);

}  // namespace jagged
