namespace cmpshim::test {

__global__ void spin_for(long long clocks) {
  const long long start = clock64();
  while (clock64() - start < clocks) {
  }
}

int spin(long long clocks, void* stream) {
  spin_for<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(clocks);
  return cudaGetLastError();
}

}  // namespace cmpshim::test
