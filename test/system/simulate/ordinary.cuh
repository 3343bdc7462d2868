#pragma once

#include <cstdio>
#include <cstdlib>

#define EXPECT(condition)                                        \
  if (!(condition)) {                                            \
    std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
    std::exit(1);                                                \
  }

// Each block reverses its values. The type is deduced, and the launch is in a header.
template <typename T>
__global__ void Reverse(T* values, const int* unused) {
  extern __shared__ __align__(16) unsigned char bytes[];  // NOLINT(modernize-avoid-c-arrays)
  T* staged = reinterpret_cast<T*>(bytes);
  staged[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  if (unused == nullptr) values[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

template <typename T>
void ReverseOnDevice(T* values, int count) {
  Reverse<<<1, count, count * sizeof(T)>>>(values, nullptr);
}
