#pragma once

#include <jagged/jagged.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

// What counts as a number of each kind. These need the GIL.
namespace jagged::python {

namespace nb = nanobind;

// Python's or NumPy's.
bool is_bool(nb::handle object);

// For a size or an index: an int, a NumPy integer, or an integer array of no dimensions. A bool or
// an array of one element also has __index__, but as an index it is a mask or a list.
std::optional<int64_t> as_integer(nb::handle object);
// The same without the arrays, which in a dimension's place were meant as operands.
std::optional<int64_t> as_dim(nb::handle object);

// Whether it has __float__ or __index__.
bool is_number(nb::handle object);
// These also take an array of one element.
double import_real(nb::handle object);
Scalar import_scalar(nb::handle object);

}  // namespace jagged::python
