#pragma once

// How the Python module stops a long operation. Not for users.
namespace jagged::detail {
#pragma GCC visibility push(default)

// A thread that runs an operation calls `check` before each kernel and between the kernel's tasks.
// What it throws ends the operation. One that writes in place always runs to its end.
void set_interrupt_check(void (*check)());

#pragma GCC visibility pop
}  // namespace jagged::detail
