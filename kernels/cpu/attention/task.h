#pragma once

#include "kernels/cpu/attention/plan.h"
#include "kernels/cpu/attention/workspace.h"
#include "kernels/interface/attention/attention.h"

namespace jagged::kernels::cpu {

// Writes to args.output, or to the task's sequence of `partials`.
void run_task(const AttentionArgs& args, const Segments& segments, const AttentionTask& task,
              const AttentionOutput& partials, const Workspace& workspace);

}  // namespace jagged::kernels::cpu
