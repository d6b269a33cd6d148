#include "tests/emulator/runtime/graphs.h"

#include "tests/emulator/runtime/call.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/streams.h"

using namespace jagged::emulator;

struct CUgraphExec_st {
  // A copy, shared with the launches that have yet to run.
  std::shared_ptr<const CUgraph_st> graph;
  Position last_launch = {};
};

// The caller's references. Graphs share `object` itself, whose deleter is the user's destructor.
struct CUuserObject_st {
  std::shared_ptr<void> object;
  unsigned references;
};

namespace {

cudaError_t release(cudaUserObject_t object, unsigned count) {
  if (!handles<CUuserObject_st>().contains(object) || count == 0 || count > object->references) {
    return cudaErrorInvalidValue;
  }
  object->references -= count;
  return object->references > 0 ? cudaSuccess : handles<CUuserObject_st>().destroy(object);
}

}  // namespace

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return fallible_call([&] {
    if (!handles<CUgraph_st>().contains(graph)) return cudaErrorInvalidValue;
    if (const cudaError_t error = check_unsafe_call()) return error;
    *pGraphExec = handles<CUgraphExec_st>().add({std::make_shared<CUgraph_st>(*graph)});
    return cudaSuccess;
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return fallible_call([&] {
    stream = find_stream(stream);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    if (!handles<CUgraphExec_st>().contains(graphExec)) return cudaErrorInvalidValue;
    if (const cudaError_t error = check_not_capturing(stream)) return error;
    // Launches of one graph run in order, whatever their streams.
    const cudaError_t status = enqueue(stream, [launch = *graphExec] {
      run_until(launch.last_launch);
      for (const Work& node : launch.graph->nodes) node();
    });
    if (status == cudaSuccess) graphExec->last_launch = stream->end;
    return status;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return reliable_call([&] {
    if (const cudaError_t error = check_unsafe_call()) return error;
    return handles<CUgraphExec_st>().destroy(graphExec);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return reliable_call([&] {
    if (const cudaError_t error = check_unsafe_call()) return error;
    return handles<CUgraph_st>().destroy(graph);
  });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object_out, void* ptr, cudaHostFn_t destroy,
                                 unsigned initialRefcount, unsigned flags) {
  return fallible_call([&] {
    if (initialRefcount == 0 || flags != cudaUserObjectNoDestructorSync) {
      return cudaErrorInvalidValue;
    }
    const auto deleter = [destroy](void* object) { defer_callback(destroy, object); };
    *object_out = handles<CUuserObject_st>().add({{ptr, deleter}, initialRefcount});
    return cudaSuccess;
  });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) {
  return reliable_call([&] { return release(object, count); });
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
  return fallible_call([&] {
    if (!handles<CUgraph_st>().contains(graph) || !handles<CUuserObject_st>().contains(object)) {
      return cudaErrorInvalidValue;
    }
    graph->user_objects.push_back(object->object);
    return flags == cudaGraphUserObjectMove ? release(object, count) : cudaSuccess;
  });
}
