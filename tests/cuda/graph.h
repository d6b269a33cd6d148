#pragma once

#include <functional>
#include <memory>

#include "jagged/jagged.h"
#include "src/cuda/runtime.h"

namespace jagged::test {

// What `body` puts on the current stream, captured as a user would.
class Graph {
 public:
  explicit Graph(const std::function<void()>& body) : stream_(current_stream(current_device())) {
    cuda::check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), "begin the capture");
    cudaGraph_t graph = nullptr;
    try {
      body();
    } catch (...) {
      if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    cuda::check(cudaStreamEndCapture(stream_, &graph), "end the capture");
    cudaGraphExec_t executable = nullptr;
    cuda::check(cudaGraphInstantiate(&executable, graph, 0), "instantiate the graph");
    executable_.reset(executable, [](cudaGraphExec_t done) {
      const cuda::BesideCaptures beside;
      cudaGraphExecDestroy(done);
    });
    cudaGraphDestroy(graph);
  }

  void replay() const { cuda::check(cudaGraphLaunch(executable_.get(), stream_), "replay"); }

 private:
  cudaStream_t stream_;
  std::shared_ptr<CUgraphExec_st> executable_;
};

}  // namespace jagged::test
