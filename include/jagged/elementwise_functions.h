// The functions of elementwise.h, each with the dtypes that it takes and gives. Whoever includes
// this defines the three macros.
#ifdef JAGGED_UNARY

// Integers wrap around. div gives floats; floor_divide and remainder round down, and throw for an
// integer divisor of 0.
JAGGED_BINARY(add, any)
JAGGED_BINARY(sub, not_bool)
JAGGED_BINARY(mul, any)
JAGGED_BINARY(div, gives_float)
JAGGED_BINARY(floor_divide, not_bool)
JAGGED_BINARY(remainder, not_bool)
JAGGED_BINARY(pow, not_bool)
JAGGED_UNARY(neg, not_bool)

// These give bool.
JAGGED_BINARY(eq, compares)
JAGGED_BINARY(ne, compares)
JAGGED_BINARY(lt, compares)
JAGGED_BINARY(le, compares)
JAGGED_BINARY(gt, compares)
JAGGED_BINARY(ge, compares)
JAGGED_BINARY(logical_and, gives_bool)
JAGGED_BINARY(logical_or, gives_bool)
JAGGED_BINARY(logical_xor, gives_bool)
JAGGED_UNARY(logical_not, gives_bool)
JAGGED_UNARY(isnan, gives_bool)
JAGGED_UNARY(isfinite, gives_bool)

// For bools and integers.
JAGGED_BINARY(bitwise_and, not_float)
JAGGED_BINARY(bitwise_or, not_float)
JAGGED_BINARY(bitwise_xor, not_float)
JAGGED_UNARY(bitwise_not, not_float)

// These keep NaN. round takes ties to even.
JAGGED_BINARY(minimum, any)
JAGGED_BINARY(maximum, any)
JAGGED_UNARY(abs, not_bool)
JAGGED_UNARY(sign, not_bool)
JAGGED_UNARY(floor, not_bool)
JAGGED_UNARY(ceil, not_bool)
JAGGED_UNARY(round, not_bool)
JAGGED_UNARY(trunc, not_bool)
JAGGED_UNARY(relu, not_bool)

// These give float32 for integers and bools.
JAGGED_UNARY(exp, gives_float)
JAGGED_UNARY(expm1, gives_float)
JAGGED_UNARY(log, gives_float)
JAGGED_UNARY(log1p, gives_float)
JAGGED_UNARY(sqrt, gives_float)
JAGGED_UNARY(rsqrt, gives_float)
JAGGED_UNARY(reciprocal, gives_float)
JAGGED_UNARY(sin, gives_float)
JAGGED_UNARY(cos, gives_float)
JAGGED_UNARY(erf, gives_float)
JAGGED_UNARY(tanh, gives_float)
JAGGED_UNARY(sigmoid, gives_float)
JAGGED_UNARY(silu, gives_float)
JAGGED_UNARY(logsigmoid, gives_float)

// These have signatures of their own, with so many operands.
JAGGED_OTHER(gelu, gives_float, 1)
JAGGED_OTHER(gelu_tanh, gives_float, 1)
JAGGED_OTHER(softplus, gives_float, 1)
JAGGED_OTHER(trunc_divide, not_bool, 2)
JAGGED_OTHER(where, any, 3)
JAGGED_OTHER(clamp, not_bool, 3)

#undef JAGGED_UNARY
#undef JAGGED_BINARY
#undef JAGGED_OTHER
#endif
