#include <jagged/interop/dlpack.h>

#include "tests/support/backends.h"
#include "tests/support/gpu.h"
#include "tests/support/tensors.h"

namespace jagged::test {
namespace {

// Another library's f32[2, 2], which starts at its second float.
struct Foreign {
  Floats memory = {0, 1, 2, 3, 4};
  Ints sizes = {2, 2};
  int deletions = 0;
  DLManagedTensor managed = {
      {memory.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, sizes.data(), nullptr, sizeof(float)},
      &deletions,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

JAGGED_TEST_ON(devices(), Dlpack);

TEST_P(Dlpack, EveryDTypeGoesOutAndComesBackAsTheSameMemory) {
  for (const DType dtype : kAllDTypes) {
    const Tensor x = slice(transpose(to(counting({3, 4}), dtype), 0, 1), 0, 1, 3);
    const Tensor back = from_dlpack(to_dlpack(x));
    EXPECT_EQ(back.data(), x.data());
    EXPECT_EQ(back.device(), x.device());
    EXPECT_EQ(back.dtype(), dtype);
    EXPECT_EQ(floats(back), floats(x));
  }
}

TEST(DlpackOut, DescribesTheTensorAndKeepsItAliveUntilTheDeleter) {
  Floats memory(12);
  bool is_freed = false;
  DLManagedTensor* lent = to_dlpack(transpose(
      Tensor::borrow(memory, {3, 4}, {.deleter = [&is_freed] { is_freed = true; }}), 0, 1));
  const DLTensor& x = lent->dl_tensor;
  EXPECT_EQ(x.data, memory.data());
  EXPECT_EQ(x.device.device_type, kDLCPU);
  EXPECT_EQ((Ints{x.dtype.code, x.dtype.bits, x.dtype.lanes}), (Ints{kDLFloat, 32, 1}));
  EXPECT_EQ(Ints(x.shape, x.shape + x.ndim), (Ints{4, 3}));
  EXPECT_EQ(Ints(x.strides, x.strides + x.ndim), (Ints{1, 4}));
  EXPECT_FALSE(is_freed);
  lent->deleter(lent);
  EXPECT_TRUE(is_freed);
}

TEST(DlpackOut, ReadOnlyMemoryNeedsTheCallersWord) {
  const Tensor offsets = Ragged::from_lengths({2, 1}).offsets();
  EXPECT_INVALID(to_dlpack(offsets), "the tensor is read-only");
  EXPECT_EQ(ints(from_dlpack(to_dlpack(offsets, {.allow_read_only = true}))), (Ints{0, 2, 3}));
}

TEST(DlpackIn, CallsTheDeleterOnceAfterTheLastView) {
  Foreign foreign;
  Tensor row = from_dlpack(&foreign.managed)[1];
  EXPECT_EQ(floats(row), (Floats{3, 4}));
  EXPECT_EQ(foreign.deletions, 0);
  row = Tensor();
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(DlpackIn, WhatIsRefusedStaysTheCallers) {
  const auto expect_refused = [](const char* message, const std::function<void(DLTensor&)>& spoil) {
    Foreign foreign;
    spoil(foreign.managed.dl_tensor);
    EXPECT_INVALID(from_dlpack(&foreign.managed), message);
    EXPECT_EQ(foreign.deletions, 0);
  };
  Ints backwards = {2, -1};
  expect_refused("code 2, 64 bits", [](DLTensor& x) { x.dtype.bits = 64; });
  expect_refused("4 lanes", [](DLTensor& x) { x.dtype.lanes = 4; });
  expect_refused("device of type 8", [](DLTensor& x) { x.device.device_type = kDLMetal; });
  expect_refused("ndim is -1", [](DLTensor& x) { x.ndim = -1; });
  expect_refused("negative", [&](DLTensor& x) { x.strides = backwards.data(); });
  expect_refused("aligned", [](DLTensor& x) { x.byte_offset = 1; });
  expect_refused("null", [](DLTensor& x) { x.data = nullptr; });
  EXPECT_INVALID(from_dlpack(static_cast<DLManagedTensor*>(nullptr)), "the tensor is null");
}

TEST(DlpackVersioned, CopiesOrMarksAReadOnlyTensorAndRefusesAnotherMajorVersion) {
#ifdef DLPACK_MAJOR_VERSION
  EXPECT_TRUE(from_dlpack(to_dlpack_versioned(zeros({2}))).is_writable());
  const Tensor offsets = Ragged::from_lengths({2}).offsets();
  const Tensor copy = from_dlpack(to_dlpack_versioned(offsets));
  EXPECT_NE(copy.data(), offsets.data());
  EXPECT_EQ(ints(copy), (Ints{0, 2}));
  DLManagedTensorVersioned* lent = to_dlpack_versioned(offsets, {.allow_read_only = true});
  ++lent->version.major;
  EXPECT_INVALID(from_dlpack(lent), "the tensor is of DLPack 2");
  --lent->version.major;
  EXPECT_FALSE(from_dlpack(lent).is_writable());
#else
  GTEST_SKIP() << "this DLPack is older than 1.0";
#endif
}

TEST_F(CudaTest, ADlpackReceiversStreamWaitsForOurs) {
  const auto theirs = make_stream(Device::cuda());
  DLManagedTensor* lent = to_dlpack(full({3}, 7), {.stream = theirs.get()});
  // A plain borrow knows nothing of our stream, like the other library.
  const auto read = [&] {
    return floats(
        Tensor::borrow(lent->dl_tensor.data, DType::float32, {3}, {.device = Device::cuda()}));
  };
  EXPECT_EQ(with_context({.device = Device::cuda(), .stream = theirs.get()}, read), Floats(3, 7));
  lent->deleter(lent);
}

}  // namespace
}  // namespace jagged::test
