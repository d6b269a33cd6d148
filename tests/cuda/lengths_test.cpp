// Raggeds that live on the GPU alone.

#include "jagged/detail/exported_tensor.h"
#include "tests/support/attention.h"
#include "tests/support/backends.h"

namespace jagged::test {
namespace {

using CudaLengths = CudaTest;

Ragged from_gpu_offsets(const std::vector<int32_t>& offsets, const RaggedOptions& options = {}) {
  return Ragged::from_offsets(tensor(offsets), options);
}

TEST_F(CudaLengths, ALayerRunsWithoutWaitingForTheGpu) {
  const Tensor fused = Random(1).normal({40, 3 * 2 * 16}, DType::bfloat16);
  const Tensor offsets = tensor<int32_t>({0, 3, 3, 20});
  context_->reset_counters();
  const JaggedTensor heads =
      unflatten(JaggedTensor(fused, Ragged::from_offsets(offsets)), 2, {3, 2, 16});
  const auto part = [&](int64_t i) { return transpose(select(heads, 2, i), 1, 2); };
  const JaggedTensor y =
      flatten(transpose(scaled_dot_product_attention(part(0), part(1), part(2)), 1, 2), 2);
  const Tensor padded = to_padded(to(y, DType::float32), {.length = 8, .truncate = true});
  const Tensor mask = padding_mask(y.ragged(), {.length = 8, .truncate = true});
  const JaggedTensor back = from_padded_mask(padded, mask);
  copy_(narrow(zeros({3, 9, 32}), back.lengths()).values(), full({}, 1));
  EXPECT_EQ(y.size(1), heads.size(1));
  EXPECT_EQ(text(y.sizes()), "[3, j?, 32]");
  EXPECT_EQ(context_->counters().synchronizations, 0);
  EXPECT_EQ(context_->counters().transfers, 0);

  EXPECT_EQ(y.values().size(0), 40);
  EXPECT_EQ(sequences(back), sequences(slice(y, 1, 0, 8)));
}

TEST_F(CudaLengths, APagedStepDoesNotWaitAndInvalidListsLeadNowhere) {
  const JaggedTensor x = counting({1, 1}, {1, 8});
  const Tensor entries = tensor<int32_t>({2, 0, 1});
  const auto step = [&](const std::vector<int32_t>& rows, const Ints& lengths) {
    const PagedKV kv{zeros({3, 4, 1, 8}), zeros({3, 4, 1, 8}),
                     JaggedTensor(entries, from_gpu_offsets(rows)),
                     Ragged::from_lengths(tensor(lengths))};
    context_->reset_counters();
    append_kv(kv, x, x);
    scaled_dot_product_attention(x, kv);
    return context_->counters().synchronizations;
  };
  EXPECT_EQ(step({0, 2, 3}, {5, 2}), 0);
  EXPECT_INVALID(step({0, 2, 90}, {5, 300}), "offsets[2] = 90 lies past the 3 tokens");
  EXPECT_INVALID(step({0, 90, 3}, {300, 2}), "offsets must not decrease");
  EXPECT_INVALID(step({0, 2, 3}, {-5, 2}), "lengths must not be negative");
}

TEST_F(CudaLengths, AreFetchedOnceAndOnlyForANumber) {
  const Ragged ragged = from_gpu_offsets({1, 4, 4, 6});
  EXPECT_EQ(ragged.device(), Device::cuda());
  EXPECT_EQ(ragged.batch_size(), 3);
  EXPECT_EQ(from_gpu_offsets({0, 2, 3}, {.min_seqlen = 1, .max_seqlen = 2}).max_seqlen(), 2);
  EXPECT_EQ(context_->counters().synchronizations, 0);
  EXPECT_EQ((Shape{ragged.min_seqlen(), ragged.max_seqlen(), ragged.num_tokens()}),
            (Shape{0, 3, 5}));
  EXPECT_FALSE(ragged.is_packed());
  EXPECT_EQ(ragged.packed().nested_int(), Ragged::from_lengths({3, 0, 2}).nested_int());
  EXPECT_EQ(text(ragged.nested_int()), "j" + text(ragged.nested_int().id()));
  EXPECT_EQ(context_->counters().synchronizations, 1);
  EXPECT_EQ(ints(ragged.packed().offsets()), (Ints{0, 3, 3, 5}));
  EXPECT_INVALID(ragged.offsets().mutable_data(), "read-only");
}

TEST_F(CudaLengths, EqualLengthsAreEqualShapesHoweverBuilt) {
  const NestedInt expected = Ragged::from_lengths({3, 2}).nested_int();
  EXPECT_EQ(from_gpu_offsets({0, 3, 5}).nested_int(), expected);
  EXPECT_EQ(Ragged::from_lengths(tensor(Ints{3, 2})).nested_int(),
            from_gpu_offsets({4, 7, 9}).nested_int());
  EXPECT_NE(from_gpu_offsets({0, 2, 5}).nested_int(), expected);
  EXPECT_EQ(
      to(JaggedTensor(counting({9}), from_gpu_offsets({0, 3, 5})), Device::cpu()).nested_int(),
      expected);
  EXPECT_EQ(from_gpu_offsets({0}).nested_int(), Ragged().nested_int());
}

TEST_F(CudaLengths, AreCopiedInTheStreamsOrder) {
  const Tensor offsets = tensor(Ints{0, 2, 4, 6});
  const JaggedTensor x(counting({6}), Ragged::from_offsets(offsets));
  copy_(offsets, tensor(Ints{0, 1, 2, 6}));
  EXPECT_EQ(sequences(x), (Nested{{1, 2}, {3, 4}, {5, 6}}));
}

TEST_F(CudaLengths, BadOnesAreThrownAtTheNextSynchronisationAndAtEveryLaterUse) {
  const Ragged bad = from_gpu_offsets({0, 4, 2, 6});
  EXPECT_INVALID(
      synchronize(),
      "Ragged::from_offsets: offsets must not decrease, but offsets[2] = 2 follows offsets[1] = 4");
  EXPECT_NO_THROW(synchronize());
  EXPECT_INVALID(bad.max_seqlen(), "built from invalid offsets");
  EXPECT_INVALID(floats(to_padded({counting({6}), bad}, {.length = 4})),
                 "to_padded: the batch's Ragged");
  EXPECT_EQ(floats(counting({2})), (Floats{1, 2}));
}

TEST_F(CudaLengths, AFaultIsKnownOnceAnotherLibraryHasWaited) {
  const Ragged bad = Ragged::from_lengths(tensor<int64_t>({2, -1}));
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_THROW(detail::throw_known_fault(bad.device()), InvalidArgument);
  EXPECT_NO_THROW(detail::throw_known_fault(bad.device()));
}

TEST_F(CudaLengths, FaultsNameTheirCause) {
  EXPECT_INVALID(from_gpu_offsets({-2, 2, 6}), "offsets[0] = -2");
  EXPECT_INVALID(from_gpu_offsets({-2}), "offsets[0] = -2");
  EXPECT_INVALID(clone(JaggedTensor(counting({6}), from_gpu_offsets({0, 2, 9}))),
                 "clone: offsets[2] = 9 lies past the 6 tokens");
  EXPECT_INVALID(JaggedTensor(counting({6}), from_gpu_offsets({0, 2, 9}))[0], "offsets[2] = 9");
  EXPECT_INVALID(from_gpu_offsets({0, 2, 6}, {.max_seqlen = 2}),
                 "max_seqlen = 2 was stated, but sequence 1 has length 4");
  EXPECT_INVALID(from_gpu_offsets({0, 2, 6}, {.max_seqlen = 8}), "use length_bound");
  EXPECT_INVALID(from_gpu_offsets({0, 2, 6}, {.min_seqlen = 1}), "sequence 0 has length 2");
  EXPECT_INVALID(from_gpu_offsets({0, 2, 6}, {.length_bound = 3}), "length_bound = 3");
  EXPECT_INVALID(Ragged::from_offsets(tensor(Ints{0, 2, 6}), tensor(Ints{3, 1})),
                 "runs past offsets[1] = 2");
  EXPECT_INVALID(Ragged::from_lengths(tensor(Ints{2, -1})), "lengths[1] = -1");
  EXPECT_INVALID(Ragged::from_lengths(tensor(Ints(3, INT64_MAX))), "past the limit");
  EXPECT_INVALID(slice(JaggedTensor(counting({6}), from_gpu_offsets({0, 2, -1})), 1, -1),
                 "offsets[2] = -1");
  EXPECT_INVALID(narrow(zeros({2, 4}), tensor(Ints{3, 0}), tensor(Ints{2, 4})),
                 "sequence 0 has 2 tokens from position 3");
  EXPECT_INVALID(from_padded(zeros({2, 4}), tensor(Ints{1, 5})), "sequence 1 has length 5");
  EXPECT_INVALID(to_padded({counting({6}), from_gpu_offsets({0, 2, 6})}, {.length = 0}),
                 "set truncate");
  EXPECT_INVALID(Ragged::from_offsets(tensor(Ints{0, 2}), Ints{1}),
                 "is on cpu, but another input is on cuda:0");
  EXPECT_INVALID(JaggedTensor(zeros({6}, DType::float32, Device::cpu()), from_gpu_offsets({0, 2})),
                 "the values are on cpu, but the Ragged is on cuda:0");
}

TEST_F(CudaLengths, ResultsOfAHeadMajorCacheHaveRoomForItsRowsOnly) {
  const Tensor cache = transpose(counting({2, 8, 3, 1}), 1, 2);
  const JaggedTensor x = narrow(cache, tensor(Ints{3, 1}));
  EXPECT_EQ(clone(x).values().size(0), 6);
  EXPECT_EQ(clone(slice(x, 1, 1)).values().size(0), 6);
  EXPECT_TRUE(same_bits(clone(x), narrow(cache, {3, 1})));
}

TEST_F(CudaLengths, ABoundChangesNoBit) {
  Random random(1);
  const Ints keys = {700, 0, 33};
  const Problem problem{random.normal({9, 1, 20}, {4, 32}, DType::float16),
                        random.normal(keys, {2, 32}, DType::float16),
                        random.normal(keys, {2, 32}, DType::float16)};
  const JaggedTensor expected = problem.run().output;
  for (const int64_t slack : {0, 5000}) {
    const auto on_gpu = [&](const JaggedTensor& x) {
      return JaggedTensor(x.values(),
                          Ragged::from_lengths(to(x.lengths(), x.device()),
                                               {.length_bound = x.max_seqlen() + slack}));
    };
    EXPECT_TRUE(same_bits(
        scaled_dot_product_attention(on_gpu(problem.query), on_gpu(problem.key), problem.value),
        expected));
  }
}

TEST_F(CudaLengths, ASequencePast29BitsIsRefusedAtOnce) {
  const Tensor endless = expand(zeros({1, 1, 8}), {1LL << 31, 1, 8});
  const JaggedTensor query = counting(Ints{1}, {1, 8});
  const auto attend = [&](const Ragged& keys) {
    const JaggedTensor key(endless, keys);
    return scaled_dot_product_attention(query, key, key);
  };
  EXPECT_INVALID(attend(Ragged::from_lengths({1 << 29})), "past the limit of 536870911");
  EXPECT_INVALID(attend(from_gpu_offsets({0, 5})), "state a length_bound");
  EXPECT_EQ(floats(attend(from_gpu_offsets({0, 5}, {.length_bound = 9}))), Floats(8));
}

}  // namespace
}  // namespace jagged::test
