#pragma once

// The rules for Op::vmap. Most serve several operations.
namespace jagged {

class Batching;

// element_rules.cpp
void vmap_elements(Batching& batching);
void vmap_bucketize(Batching& batching);
void vmap_random(Batching& batching);
void vmap_transfer(Batching& batching);
void vmap_fill(Batching& batching);
void vmap_arange(Batching& batching);

// view_rules.cpp
void vmap_reshape(Batching& batching);
void vmap_expand(Batching& batching);
void vmap_permute(Batching& batching);
void vmap_slice(Batching& batching);
void vmap_index_select(Batching& batching);
void vmap_embedding(Batching& batching);
void vmap_cat(Batching& batching);

// reduction_rules.cpp
void vmap_along(Batching& batching);
void vmap_reduction(Batching& batching);
void vmap_topk(Batching& batching);
void vmap_gather(Batching& batching);

// product_rules.cpp
// For an operation on each row of the last dimension.
void vmap_rows(Batching& batching);
void vmap_matmul(Batching& batching);
void vmap_attention(Batching& batching);
void vmap_rotary(Batching& batching);
void vmap_depthwise(Batching& batching);

}  // namespace jagged
